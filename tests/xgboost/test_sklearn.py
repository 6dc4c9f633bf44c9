"""`leafrefit.xgboost.XGBRegressor`."""

import numpy as np
import pandas as pd
import pytest
import xgboost

import leafrefit
from leafrefit.objectives import Huber, Quantile
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import XGB
from tests.helpers.samples import Inventory, generate_regression_data

X, y = generate_regression_data(900)


@pytest.mark.parametrize("params", [{"booster": "gblinear"}, {"objective": "reg:logistic"}])
def test_drop_in_class_loads_any_regressors_file(params, tmp_path):
    native, loaded = (
        xgboost.XGBRegressor(n_estimators=3, **params),
        leafrefit.xgboost.XGBRegressor(),
    )
    native.fit(X, y > 0).save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict(X), native.predict(X))


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("loss", [Quantile(0.9), Huber(1.0), Inventory()], ids=repr)
def test_get_xgb_params_never_trains_another_loss(loss, is_fitted):
    X, y = generate_regression_data(600)
    model = create_regressor(XGB, objective=loss)
    params = (model.fit(X, y) if is_fitted else model).get_xgb_params()
    with pytest.raises(xgboost.core.XGBoostError, match=type(loss).__name__):
        xgboost.train(params, xgboost.DMatrix(X, y), 2)
    booster = leafrefit.xgboost.train(params, xgboost.QuantileDMatrix(X, y), 20)
    np.testing.assert_allclose(booster.inplace_predict(X), model.fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("objective", [Quantile(0.9), "reg:squarederror"], ids=repr)
@pytest.mark.parametrize(
    "params",
    [
        {"monotone_constraints": {"a": 1}},
        {"interaction_constraints": [["a", "b"], ["c", "d"]]},
        {"eval_metric": ["mae", "rmse"]},
    ],
    ids=str,
)
def test_set_params_after_fit_accepts_what_xgboost_accepts(objective, params):
    X, y = generate_regression_data(600)
    frame = pd.DataFrame(X, columns=list("abcd"))
    try:
        xgboost.XGBRegressor(n_estimators=1).fit(frame, y).set_params(**params).predict(frame)
    except xgboost.core.XGBoostError:
        pytest.skip("this version of XGBoost rejects these parameters after fit")
    model = create_regressor(XGB, objective=objective).fit(frame, y)
    expected = model.predict(frame)
    np.testing.assert_array_equal(model.set_params(**params).predict(frame), expected)
    expected = create_regressor(XGB, objective=objective, **params).fit(frame, y).predict(frame)
    np.testing.assert_array_equal(model.fit(frame, y).predict(frame), expected)
