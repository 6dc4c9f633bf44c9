"""Training inside the engines' own `train` and `fit`, and the wrappers' parameters."""

import copy
import pickle

import numpy as np
import pytest
import xgboost

import leafrefit
from leafrefit.boosting.drop_in import check_engine_uses
from leafrefit.objectives import MAE, Quantile
from tests.helpers.drop_in import create_regressor
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data(600)


@pytest.mark.parametrize("name", ["train", "cv"])
@pytest.mark.parametrize("objective", [MAE(), None], ids=repr)
def test_engines_function_is_looked_up_on_each_call(engine, monkeypatch, name, objective):
    native, calls = getattr(engine.module, name), []
    monkeypatch.setattr(engine.module, name, lambda *a, **k: calls.append(1) or native(*a, **k))
    params = {"verbosity": 0} | ({"objective": objective} if objective else {})
    options = {"stratified": False} if name == "cv" else {}
    expected_params = copy.deepcopy(params)
    getattr(getattr(leafrefit, engine.name), name)(
        params, engine.create_dataset(X, y), 2, **options
    )
    assert calls == [1]
    assert params == expected_params


def test_missing_engine_name_is_reported():
    with pytest.raises(ImportError, match=r"xgboost .* does not use \['renamed'\]"):
        check_engine_uses(xgboost, xgboost.XGBModel.fit, "get_xgb_params", "renamed")


@pytest.mark.parametrize("objective", [Quantile(0.9), None], ids=repr)
def test_fit_keeps_estimators_type_and_parameters(engine, objective):
    model = create_regressor(engine).set_params(objective=objective, grow_fraction=1.0)
    expected_type, expected_params = type(model), model.get_params()
    expected_predictions = model.fit(X, y).predict(X)
    with pytest.raises(ValueError, match=r"(?i)length|size|samples|rows"):
        model.fit(X, y[:-1])
    restored = pickle.loads(pickle.dumps(model))
    assert type(restored) is expected_type
    assert model.get_params() == expected_params
    np.testing.assert_array_equal(restored.predict(X), expected_predictions)
