"""`refit` infers a learning rate only from the metadata or the leaf weights of the model."""

import json

import lightgbm
import numpy as np
import pytest
import xgboost

import leafrefit
from leafrefit.objectives import MAE
from tests.helpers.engines import LGB, XGB, needs_xgboost
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()
SCHEDULE = [0.5, 0.4, 0.3, 0.2, 0.1, 0.1]
SCHEDULED_PARAMS = [{}, {"monotone_constraints": (1, 0, 0, 0), "depth": 5}]


def assert_uses_learning_rate(engine, model, rate, **options):
    found, given = (
        leafrefit.refit(model, X, y, MAE(), decay=0, learning_rate=r, **options)
        for r in (None, rate)
    )
    np.testing.assert_allclose(engine.predict(found, X), engine.predict(given, X), atol=1e-5)


def assert_requires_learning_rate(model):
    with pytest.raises(ValueError, match="learning_rate"):
        leafrefit.refit(model, X, y, MAE())


@pytest.mark.parametrize("rate", [0.02, 0.3, 1.0])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"depth": 1},
        {"depth": 9, "lambda": 0},
        {"tree_method": "exact", "gamma": 2},
        {"tree_method": "approx"},
        {"lambda": 30, "alpha": 3, "subsample": 0.5},
        {"max_delta_step": 0.05},
        {"monotone_constraints": (-1, 1, 0, 0)},
        {"gamma": 1e9},
        {"objective": "reg:pseudohubererror"},
        {"loss": MAE()},
        {"grow_policy": "lossguide", "max_leaves": 9, "depth": 0},
    ],
    ids=str,
)
def test_in_memory_xgboost_model_provides_learning_rate(params, rate):
    assert_uses_learning_rate(XGB, XGB.train_native(X, y, 15, rate=rate, **params), rate)


@needs_xgboost((2, 0))
@pytest.mark.parametrize(
    "params",
    [{"objective": "reg:absoluteerror"}, {"objective": "reg:quantileerror", "quantile_alpha": 0.9}],
)
def test_in_memory_native_model_provides_learning_rate(params):
    assert_uses_learning_rate(XGB, XGB.train_native(X, y, 100, depth=6, **params), 0.1)


def train_with_schedule(params):
    data = XGB.create_dataset(X, y)
    booster = xgboost.Booster(XGB.create_params(**params), [data])
    for iteration, rate in enumerate(SCHEDULE):
        booster.set_param("eta", rate)
        booster.update(data, iteration)
    return booster


def fold_rate_into_weights(model):
    """The reloaded model as the hist method of XGBoost 3.2 stores it."""
    document = json.loads(model.save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        for node in np.flatnonzero(np.array(tree["left_children"]) == -1):
            tree["base_weights"][node] = tree["split_conditions"][node]
    return xgboost.Booster(model_file=bytearray(json.dumps(document), "utf-8"))


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_reloaded_xgboost_model_with_default_rate(method):
    assert_uses_learning_rate(
        XGB, XGB.reload_model(XGB.train_native(X, y, 5, rate=0.3, tree_method=method)), 0.3
    )


@pytest.mark.parametrize("rate", [0.02, 1 / 7, 1.0])
@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact"},
        *(
            pytest.param(params, marks=needs_xgboost((3, 5)))
            for params in (
                {},
                {"depth": 1},
                {"tree_method": "approx"},
                {"objective": "reg:absoluteerror"},
                {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
                {"loss": MAE()},
                {"gamma": 100},
            )
        ),
    ],
    ids=str,
)
def test_reloaded_xgboost_model_reveals_its_rate(params, rate):
    model = XGB.reload_model(XGB.train_native(X, y, 15, rate=rate, **params))
    assert_uses_learning_rate(XGB, model, rate, monotone_constraints=())


@pytest.mark.parametrize("params", [{}, {"lambda": 30, "alpha": 3}, {"max_delta_step": 0.05}])
def test_reloaded_model_whose_weights_include_rate_raises(params):
    assert_requires_learning_rate(fold_rate_into_weights(XGB.train_native(X, y, 5, **params)))


def test_edited_leaves_do_not_reveal_rate():
    assert_requires_learning_rate(XGB.overwrite_leaves(XGB.train_native(X, y, 5)))


def test_calibration_factor_is_not_read_as_rate():
    model = fold_rate_into_weights(XGB.train_native(X, y, 5))
    assert_requires_learning_rate(XGB.reload_model(leafrefit.calibrate(model, X, y, MAE())))


@needs_xgboost(below=(3, 5))
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_reloaded_model_of_old_xgboost_raises(objective):
    assert_requires_learning_rate(XGB.reload_model(XGB.train_native(X, y, 5, objective=objective)))


@needs_xgboost(below=(3, 5))
@pytest.mark.parametrize("params", SCHEDULED_PARAMS)
def test_scheduled_model_of_old_xgboost_raises(params):
    assert_requires_learning_rate(train_with_schedule(params))


@needs_xgboost((3, 5))
@pytest.mark.parametrize("params", SCHEDULED_PARAMS)
def test_scheduled_xgboost_model_reveals_each_rate(params):
    assert_uses_learning_rate(XGB, train_with_schedule(params), SCHEDULE)


@pytest.mark.parametrize("rate", [0.02, 1.0])
@pytest.mark.parametrize(
    "params", [{}, {"depth": 1}, {"objective": "l1"}, {"lambda_l2": 9}, {"loss": MAE()}], ids=str
)
@pytest.mark.parametrize("rounds", [1, 5])
def test_lightgbm_model_needs_no_argument(params, rate, rounds):
    assert_uses_learning_rate(
        LGB, LGB.reload_model(LGB.train_native(X, y, rounds, rate=rate, **params)), rate
    )


@pytest.mark.parametrize("rates", [SCHEDULE, [0.5] + [0.1] * 5])
def test_lightgbm_schedule_makes_first_rate_unknown(rates):
    schedule = [lightgbm.reset_parameter(learning_rate=rates)]
    assert_requires_learning_rate(
        lightgbm.train(LGB.create_params(), LGB.create_dataset(X, y + 1), 6, callbacks=schedule)
    )


@pytest.mark.parametrize("rates", [SCHEDULE, [1.0, *SCHEDULE[1:]]])
def test_leafrefit_models_record_their_rates(engine, rates):
    refitted = leafrefit.refit(
        engine.train_native(X, y, 6, depth=1), X, y, MAE(), learning_rate=rates
    )
    assert_uses_learning_rate(engine, engine.reload_model(refitted), rates)


def test_recorded_rates_persist_after_slicing_and_native_training():
    refitted = leafrefit.refit(XGB.train_native(X, y, 6), X, y, MAE(), learning_rate=SCHEDULE)
    params = XGB.create_params(rate=0.05, objective="reg:squarederror")
    longer = xgboost.train(params, XGB.create_dataset(X, y), 3, xgb_model=refitted[1:3])
    assert_uses_learning_rate(XGB, longer, [0.4, 0.3, 0.05, 0.05, 0.05])
