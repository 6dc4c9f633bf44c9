"""Compilation and caching of kernels."""

import os
import subprocess
import sys


def test_editing_kernel_invalidates_cache_of_callers(tmp_path):
    start = "from leafrefit.utils.jit import kernel\n"
    (tmp_path / "outer.py").write_text(
        f"{start}from inner import inner\n@kernel\ndef outer(): return inner()\nprint(outer())"
    )
    for value in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{start}@kernel\ndef inner(): return {value}")
        assert (
            subprocess.check_output([sys.executable, tmp_path / "outer.py"], text=True)
            == value + "\n"
        )


def test_untested_numba_gets_only_public_settings(tmp_path):
    script = """
import numba
numba.__version__ = "0.999.0"
import leafrefit
print(leafrefit.intercept([-5, -2, 1, 3, 100], leafrefit.objectives.MAE()))
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=env) == "1.0\n"


def test_kernel_runs_without_writable_cache_directory():
    script = """
from numba.core import caching
def refuse(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import leafrefit
print(leafrefit.intercept([-5, -2, 1, 3, 100], leafrefit.objectives.MAE()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"


def test_first_refit_compiles_no_loop_and_equals_later_ones():
    script = """
import numpy as np, xgboost, leafrefit
from leafrefit.core.leaf_updater import _update_output_trees
X = np.random.default_rng(0).random((2000, 4))
model = xgboost.train({}, xgboost.DMatrix(X, X[:, 0]), 20)
results = []
for _ in range(2):
    results.append(leafrefit.refit(model, X, X[:, 0] + X[:, 1], "mae").inplace_predict(X))
    print(len(_update_output_trees.signatures))
print(np.array_equal(*results))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["0", "1", "True"]
