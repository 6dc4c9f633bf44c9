"""The package runs from a zip archive, as Spark's `--py-files` imports it."""

import os
import subprocess
import sys
import zipfile

from tests.helpers.manual import ROOT


def test_kernel_runs_from_zip_archive(tmp_path):
    archive_path = tmp_path / "package.zip"
    with zipfile.ZipFile(archive_path, "w") as archive:
        for path in (ROOT / "leafrefit").rglob("*.py", recurse_symlinks=True):
            archive.write(path, path.relative_to(ROOT))
    program = "import leafrefit; print(leafrefit.__file__, leafrefit.intercept([1, 2, 9], 'mae'))"
    environment = os.environ | {"PYTHONPATH": str(archive_path), "XDG_CACHE_HOME": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert output.split() == [str(archive_path / "leafrefit" / "__init__.py"), "2.0"]
