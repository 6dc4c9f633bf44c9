import re
import subprocess
import sys

import pytest

from tests.helpers.manual import PAGES, extract_examples


def run_examples(page, directory):
    (directory / "example.py").write_text("\n".join(extract_examples(page)), encoding="utf-8")
    return subprocess.run([sys.executable, "example.py"], cwd=directory, capture_output=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_examples(p)], ids=lambda page: page.name
)
def test_pages_examples_run_in_order(page, tmp_path):
    result = run_examples(page, tmp_path)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("README", "dask", "deploy", "distribution", "estimator"),
        *("forecasting", "losses", "refit", "training"),
    ],
)
def test_released_manuals_examples_still_run(name, released, tmp_path):
    result = run_examples(next(released("973a79f").glob(f"**/{name}.md")), tmp_path)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\(([\w./]+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
