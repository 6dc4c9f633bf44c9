"""Installs outside the checkout, with one engine, beside a user's own objectives.py."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers.manual import ROOT, extract_examples

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"),
    pytest.mark.xdist_group("packaging"),
]
XGBOOST_EXTRA = "xgboost-cpu" if sys.platform == "linux" else "xgboost"


def run_command(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    for package in ("leafrefit", "objectives"):
        shutil.copytree(
            ROOT / package, directory / package, ignore=shutil.ignore_patterns("__pyc*")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run_command("git", *command, cwd=directory)
    run_command("uv", "build", "--wheel", "--python", sys.executable, cwd=directory)
    return {"wheel": next(directory.glob("dist/*.whl")), "git": directory}


def test_wheel_holds_package_alone(sources):
    names = zipfile.ZipFile(sources["wheel"]).namelist()
    expected = {f"leafrefit/{p.relative_to(ROOT)}" for p in ROOT.glob("objectives/*.py")}
    expected |= {str(p.relative_to(ROOT)) for p in ROOT.glob("leafrefit/**/*.py")}
    assert {name for name in names if "dist-info" not in name} == expected | {"leafrefit/py.typed"}


@pytest.mark.parametrize(
    ("source", "extra", "absent"),
    [("wheel", XGBOOST_EXTRA, "lightgbm"), ("git", "lightgbm", "xgboost")],
)
def test_readmes_examples_run_with_one_engine(sources, tmp_path, source, extra, absent):
    address = ("git+" if source == "git" else "") + sources[source].as_uri()
    run_command("uv", "venv", "--python", sys.executable, cwd=tmp_path)
    python = tmp_path / ".venv" / "bin" / "python"
    run_command(
        "uv",
        "pip",
        "install",
        "-p",
        python,
        f"leafrefit[sklearn,{extra}] @ {address}",
        cwd=tmp_path,
    )
    (tmp_path / "objectives.py").write_text("raise RuntimeError('the wrong module')")
    runnable = [
        code for code in extract_examples(ROOT / "README.md") if f"import {absent}" not in code
    ]
    (tmp_path / "example.py").write_text("\n".join(runnable), encoding="utf-8")
    assert "Coverage" in run_command(python, "example.py", cwd=tmp_path)
    for name in (absent, "dask", "plot"):
        with pytest.raises(AssertionError, match=rf"pip install 'leafrefit\[{name}\]'"):
            run_command(python, "-c", f"import leafrefit; leafrefit.{name}", cwd=tmp_path)
