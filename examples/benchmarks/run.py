"""The one benchmark command: runs the scripts of this folder, each in a process of its own.

python examples/benchmarks/run.py [NAME ...] [--small] [--out FOLDER]
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
_CALL = "import pathlib, sys, {0}; {0}.main({1}, pathlib.Path(sys.argv[1]))"


def benchmarks() -> list[str]:
    """The scripts that have a `main(small, out)`. The others serve them."""
    scripts = sorted(HERE.glob("*.py"))
    return [script.stem for script in scripts if "\ndef main(small" in script.read_text("utf-8")]


def run(names: list[str], small: bool, out: Path) -> list[str]:
    """Returns the names of those that failed."""
    out.mkdir(parents=True, exist_ok=True)
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    failed = []
    for name in names:
        print(f"\n=== {name}", flush=True)
        began = time.perf_counter()
        command = [sys.executable, "-c", _CALL.format(name, small), str(out.resolve())]
        if subprocess.run(command, cwd=HERE).returncode:
            failed.append(name)
        print(f"({time.perf_counter() - began:.0f} s)")
    return failed


if __name__ == "__main__":
    known = benchmarks()
    parser = argparse.ArgumentParser(description="Run bayesdisc's benchmarks, one after another.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(known)}")
    parser.add_argument("--small", action="store_true", help="small sizes, to see that all runs")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), metavar="FOLDER")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(known)):
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(known)}")
    if failures := run(arguments.names or known, arguments.small, arguments.out):
        sys.exit(f"Failed: {', '.join(failures)}")
