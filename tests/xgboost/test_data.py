"""DMatrix inputs that raise an error."""

import lightgbm
import numpy as np
import pytest
import xgboost

import leafrefit
from leafrefit import calibrate, refit
from leafrefit.objectives import MAE
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()


@pytest.mark.parametrize("offset", [1.7e9, -3e6])
def test_offset_beyond_float32_raises(offset):
    built = lightgbm.Dataset(X, y + offset, free_raw_data=False).construct()
    for call in (
        lambda: XGB.train(X, y + offset, MAE(), 2),
        lambda: refit(XGB.train_native(X, y, 2), X, y + offset, MAE()),
        lambda: calibrate(XGB.train_native(X, y, 2), X, y + offset, MAE()),
        lambda: leafrefit.lightgbm.train(LGB.create_params(objective="l1"), built, 2),
    ):
        with pytest.raises(ValueError, match="offset"):
            call()
    assert np.abs(LGB.train(X, y + offset, MAE(), 80).predict(X) - offset - y).mean() < 0.55


def test_evaluation_matrix_with_other_bins_raises():
    dtrain, other = xgboost.QuantileDMatrix(X, y), xgboost.QuantileDMatrix(3 * X, y)
    evals = [(xgboost.QuantileDMatrix(X, y, ref=other), "valid")]
    with pytest.raises(ValueError, match="ref=dtrain"):
        leafrefit.xgboost.train({}, dtrain, 2, evals, MAE())


def test_external_memory_raises(tmp_path):
    class Batches(xgboost.DataIter):
        left = 1

        def next(self, receive):
            self.left -= 1
            return self.left >= 0 and receive(data=X, label=y) is None

        def reset(self):
            self.left = 1

    data = xgboost.DMatrix(Batches(cache_prefix=str(tmp_path / "cache")))
    with pytest.raises(ValueError, match="external-memory"):
        leafrefit.xgboost.train({"tree_method": "hist"}, data, 2, obj=MAE())
