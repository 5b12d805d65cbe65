"""What all the tests share."""

import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings
from matplotlib import pyplot

os.environ["MPLBACKEND"] = "agg"  # for the commands that tests start
matplotlib.use("agg")

# The same examples on every run, and no deadline: a first call may compile.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def root():
    """The top of the checkout."""
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def shared_data(root):
    """Public data sets that the project does not ship. A test that needs them skips without."""
    folder = root.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return folder
