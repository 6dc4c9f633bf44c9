import os
import shutil
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

# Two test processes share two cores; spinning OpenMP threads would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
# numba does not lock its cache. Two processes that save different signatures of a kernel at the
# same moment can pair one's index entry with the other's code.
if worker_name := os.environ.get("PYTEST_XDIST_WORKER"):
    cache_directory = Path(__file__).parents[1] / ".pytest_cache" / "numba" / worker_name
    os.environ["NUMBA_CACHE_DIR"] = str(cache_directory / version("numba"))

import pytest

from tests.helpers.engines import LGB, XGB
from tests.helpers.manual import ROOT


@pytest.fixture(params=[XGB, LGB], ids=lambda engine: engine.name)
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A function that gives a released commit's files, with its package in importable form."""

    @cache
    def extract_commit(commit):
        directory = tmp_path_factory.mktemp(commit)
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip("needs the repository's history")
        subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
        if not (directory / "leafrefit" / "objectives").exists():
            shutil.move(directory / "objectives", directory / "leafrefit")
        return directory

    return extract_commit
