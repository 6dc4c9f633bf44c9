"""With a native objective, the drop-in functions and classes equal the engines' own."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

from tests.helpers.drop_in import create_regressor, get_drop_in_module
from tests.helpers.engines import XGB
from tests.helpers.samples import generate_costs, generate_regression_data

X, y = generate_regression_data(900)
FOLDS = list(KFold(3).split(X))
BASE_PARAMS = {"xgboost": {"tree_method": "hist"}, "lightgbm": {"verbose": -1}}


def compute_squared_error_derivatives(y, prediction):
    return prediction - y, np.ones(len(y))


@pytest.mark.parametrize("objective", [None, "tweedie", compute_squared_error_derivatives])
def test_other_objectives_give_engines_result(engine, objective):
    named = "reg:tweedie" if objective == "tweedie" and engine is XGB else objective
    params, target = BASE_PARAMS[engine.name] | ({"objective": named} if named else {}), np.abs(y)
    native, swapped = (
        getattr(module, engine.Regressor.__name__)(n_estimators=9, **params).fit(X, target)
        for module in (engine.module, get_drop_in_module(engine))
    )
    np.testing.assert_array_equal(swapped.predict(X), native.predict(X))
    assert swapped.score(X, target) == native.score(X, target)
    options = {}
    if callable(objective):
        params["objective"] = lambda prediction, data: compute_squared_error_derivatives(
            data.get_label(), prediction
        )
        options = {"obj": params.pop("objective")} if engine is XGB else {}
    results = [
        (
            engine.predict(
                module.train(params, engine.create_dataset(X, target), 5, **options), X
            ).tolist(),
            str(
                module.cv(
                    params,
                    engine.create_dataset(X, target),
                    3,
                    folds=FOLDS,
                    metrics="rmse",
                    **options,
                )
            ),
        )
        for module in (engine.module, get_drop_in_module(engine))
    ]
    assert results[0] == results[1]


def test_leafrefit_arguments_raise_under_other_objectives(engine):
    with pytest.raises(ValueError, match="grow_fraction"):
        get_drop_in_module(engine).train({}, engine.create_dataset(X, y), grow_fraction=0.5)
    with pytest.raises(ValueError, match="loss_data"):
        create_regressor(engine, objective=None).fit(X, y, loss_data=generate_costs(900))
