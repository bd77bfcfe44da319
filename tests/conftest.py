import os

import pytest
from hypothesis import HealthCheck, settings

import msprof_py
from msprof_py.synthetic.training import TrainingJob
from tests.support import CAPTURES, CORPUS, copy_of, needs_corpus

os.environ.pop("COLUMNS", None)  # text is laid out for the width of the terminal
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def training(tmp_path_factory):
    """One rank of a small planted job. Tests that change it work on a copy."""
    [rank] = TrainingJob(ranks=1, steps=3, kernels_per_step=40, slice_bytes=8192).write(tmp_path_factory.mktemp("job"))
    return rank


@pytest.fixture(scope="session")
def training_database(training, tmp_path_factory):
    return msprof_py.parse(training.folder, tmp_path_factory.mktemp("parsed") / "msprof-py.db").database


@pytest.fixture
def dump(training, tmp_path):
    return copy_of(training.folder, tmp_path)


@pytest.fixture(scope="session")
def mended(tmp_path_factory):
    """`mended("loader", "before")` is the database of that real capture. Those that only the corpus has may skip."""
    folder = tmp_path_factory.mktemp("mended")

    def parsed(case, name):
        found = [trace for root in (CAPTURES, CORPUS / "mended") if (trace := root / case / f"{name}.json.gz").exists()]
        if not found:
            pytest.skip("the corpus of real inputs (../shared) is absent")
        return msprof_py.parse(found[0], folder / f"{case}-{name}.db").database

    return parsed


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the heavy tests, and those that read the corpus")
    parser.addoption("--all", action="store_true", help="run them after all")


def pytest_collection_modifyitems(config, items):
    def is_heavy(item):
        return any(mark.name == "heavy" or mark == needs_corpus.mark for mark in item.iter_markers())

    if config.getoption("quick") and not config.getoption("all"):
        config.hook.pytest_deselected(items=[item for item in items if is_heavy(item)])
        items[:] = [item for item in items if not is_heavy(item)]
