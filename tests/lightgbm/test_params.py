"""LightGBM's parameter aliases and Dataset parameters."""

import json

import lightgbm
import numpy as np
import pytest
import xgboost

import leafrefit
from leafrefit.objectives import MAE
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()


@pytest.mark.parametrize("order", [1, -1])
def test_native_alias_takes_precedence(order):
    params = dict([("eta", 0.1), ("learning_rate", 0.5)][::order])
    configs = (
        json.loads(train(params, XGB.create_dataset(X, y), 1, obj=MAE()).save_config())
        for train in (xgboost.train, leafrefit.xgboost.train)
    )
    native, actual = (json.dumps(config).split('"eta": ')[1][:5] for config in configs)
    assert actual == native


def test_dataset_that_holds_loss():
    params = LGB.create_params(objective=MAE())
    data, valid = (lightgbm.Dataset(X, y, params=params) for _ in range(2))
    model = leafrefit.lightgbm.train(params, data, 5, [valid], grow_fraction=0.5)
    expected = LGB.train(X, y, MAE(), 5, options={"grow_fraction": 0.5})
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    assert params["objective"] == MAE()
