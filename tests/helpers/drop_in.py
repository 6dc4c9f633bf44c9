"""Calls to leafrefit's replacements for the engines' regressors and `cv`."""

import leafrefit
from tests.helpers.engines import XGB
from tests.helpers.samples import generate_regression_data


def create_regressor(engine, **params):
    own = getattr(getattr(leafrefit, engine.name), engine.Regressor.__name__)
    quiet = {"verbose": -1, "objective": "l1"}
    if engine is XGB:
        quiet = {"tree_method": "hist", "objective": "reg:absoluteerror"}
    return own(**{"n_estimators": 20, "max_depth": 3, "learning_rate": 0.1} | quiet | params)


def run_cv(engine, loss, rounds=10, data=None, **options):
    data, params = (
        data or engine.create_dataset(*generate_regression_data(900)),
        engine.create_params(objective=loss),
    )
    results = getattr(leafrefit, engine.name).cv(params, data, rounds, **options)
    return next(list(results[k]) for k in results if k.endswith("mean") and "train" not in k)


def get_drop_in_module(engine):
    return getattr(leafrefit, engine.name)
