"""The code in the manual runs, and so do the examples, at their small sizes."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import bayesdisc as bd
from bayesdisc.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# The manual shows misfits, ambiguities and doubtful scores on purpose.
pytestmark = pytest.mark.filterwarnings(
    *(f"ignore::bayesdisc.errors.{kind}Warning" for kind in ("Misfit", "Ambiguity", "Solver")),
    "ignore:.*shape parameter of Pareto",
)


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


@pytest.fixture(autouse=True)
def _in_a_clone(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_blocks(page, tmp_path):
    (script := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path(str(script))


def test_the_tutorials_commands(capsys):
    (commands,) = blocks(ROOT / "docs" / "tutorial.md", "sh")
    assert [main(shlex.split(line)[1:]) for line in commands.splitlines()] == [0, 0, 0, 0]
    shown, printed = blocks(ROOT / "docs" / "tutorial.md", "text")[1], capsys.readouterr().out
    assert re.sub(r"[\d.]+", "", printed).startswith(re.sub(r"[\d.]+", "", shown))


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: .*\.(\w+)$", text, re.M)) == sorted(bd.__all__)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_examples(script, tmp_path):
    runpy.run_path(str(script))["main"](small=True, out=tmp_path)
