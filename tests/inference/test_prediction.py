"""`predict` and `refit` agree with the engine on several targets, missing values and options."""

import gzip
import json
import pickle
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import leafrefit
from leafrefit import predict, refit
from leafrefit.objectives import MAE, Quantile
from tests.compatibility.format_3 import save
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import LGB, XGB, needs_xgboost
from tests.helpers.samples import generate_regression_data

rng = np.random.default_rng(0)
X = rng.random((400, 3))
Y = X[:, 0] + rng.random(400)
TWO_TARGETS = np.column_stack([Y + 100, Y])
CODES = rng.integers(0, 4, 400)
TABLE = pd.DataFrame({"x": X[:, 0].round(1), "kind": pd.Categorical(CODES)})
TABLE.loc[::5, "kind"] = np.nan
TABLE_Y = Y + 10 * (TABLE.kind == 0) + 5 * (TABLE.x == 0)


@pytest.mark.parametrize("link", [None, "log"])
def test_xgboost_targets_keep_their_order(link):
    model = leafrefit.xgboost.XGBRegressor(objective=Quantile(0.9, link=link), n_estimators=3)
    model.fit(X, TWO_TARGETS)
    for predictions in (
        model.predict(X),
        leafrefit.predict(XGB.reload_model(model.get_booster()), X),
    ):
        assert_allclose(predictions, TWO_TARGETS, atol=2)


def test_lightgbm_targets_keep_their_order():
    model = LGB.train(X, Y, Quantile([0.1, 0.9]), 3)
    refitted = leafrefit.refit(model, X, TWO_TARGETS, Quantile(0.9), decay=0)
    assert_allclose(leafrefit.predict(refitted, X), TWO_TARGETS, atol=2)


@needs_xgboost((3, 5))
def test_stored_targets_keep_their_order():
    content = Path(save.__file__).with_name("models.pickle.gz").read_bytes()
    model = pickle.loads(pickle.loads(gzip.decompress(content))["xgboost: two targets"])
    expected = model.predict(save.X, output_margin=True)
    assert (expected[:, 0] > expected[:, 1]).all()
    assert_array_equal(model.predict(save.X), expected)
    assert_array_equal(leafrefit.predict(model, save.X), expected)


@pytest.mark.parametrize("levels", [[0.1, 0.9], [0.1, 0.5, 0.9]])
def test_several_targets_with_several_levels_raise(levels):
    with pytest.raises(ValueError, match=r"one target .* got 2 columns"):
        XGB.train(X, TWO_TARGETS, Quantile(levels), 1)
    with pytest.raises(ValueError, match=r"one target .* got 2 columns"):
        leafrefit.refit(LGB.train_native(X, Y, 1), X, TWO_TARGETS, Quantile(levels))


@needs_xgboost((2, 1))
@pytest.mark.parametrize("missing", [0, 2])
def test_missing_with_categories_follows_xgboost(missing):
    params = {"missing": missing, "enable_categorical": True, "n_estimators": 10, "max_depth": 3}
    model = xgboost.XGBRegressor(**params).fit(TABLE, TABLE_Y)
    expected = model.predict(TABLE)
    assert_array_equal(leafrefit.predict(model, TABLE), expected)
    assert_array_equal(leafrefit.predict(model.get_booster(), TABLE, missing=missing), expected)
    matrix = xgboost.DMatrix(TABLE, missing=missing, enable_categorical=True)
    from_matrix = leafrefit.refit(model, matrix, TABLE_Y, MAE(), decay=0)
    from_table = leafrefit.refit(model, TABLE, TABLE_Y, MAE(), decay=0)
    assert_array_equal(from_table.predict(TABLE), from_matrix.predict(TABLE))


def test_missing_leaves_lightgbm_categories_unchanged():
    with_nan = TABLE.assign(x=TABLE.x.replace(0, np.nan))
    model = lightgbm.LGBMRegressor(n_estimators=10, verbose=-1).fit(with_nan, TABLE_Y)
    assert_array_equal(leafrefit.predict(model, TABLE, missing=0), model.predict(with_nan))
    refitted = leafrefit.refit(model, TABLE, TABLE_Y, MAE(), decay=0, missing=0)
    expected = leafrefit.refit(model, with_nan, TABLE_Y, MAE(), decay=0)
    assert_array_equal(refitted.predict(with_nan), expected.predict(with_nan))


@pytest.mark.parametrize("options", [{"output_margin": True}, {"predict_type": "margin"}])
def test_xgboost_margins_from_array(options):
    model = xgboost.XGBRegressor(objective="count:poisson", n_estimators=3).fit(X, Y)
    for each in (model, model.get_booster()):
        assert_allclose(np.exp(leafrefit.predict(each, X, **options)), model.predict(X), rtol=1e-6)


def test_option_of_other_engine_raises(engine):
    option = "raw_score" if engine is XGB else "output_margin"
    with pytest.raises(ValueError, match=f"got .*{option}"):
        leafrefit.predict(engine.train_native(X, Y, 1), X, **{option: True})


@pytest.mark.parametrize("step", [0.3, 2.0])
def test_refit_keeps_poisson_max_delta_step(step):
    model = XGB.train_native(X, Y, 3, objective="count:poisson", max_delta_step=step)
    config = leafrefit.xgboost.compat.Config(leafrefit.refit(model, X, Y))
    assert float(config.tree_params["max_delta_step"]) == pytest.approx(step)


class DeviceArray:
    """Like a CuPy array, this reaches host memory only through `get`."""

    __cuda_array_interface__ = None

    def __init__(self, values):
        self.get = values.copy

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


@pytest.mark.parametrize("update", [leafrefit.refit, leafrefit.calibrate])
def test_device_arrays_are_copied_to_host(engine, update):
    model = engine.train_native(X, Y, 3)
    per_row = {"sample_weight": 1 + X[:, 1], "base_margin": X[:, 2]}
    expected = update(model, X, Y, MAE(), **per_row)
    on_device = {name: DeviceArray(values) for name, values in per_row.items()}
    updated = update(model, DeviceArray(X), DeviceArray(Y), MAE(), **on_device)
    assert_array_equal(leafrefit.predict(updated, DeviceArray(X)), engine.predict(expected, X))


@needs_xgboost((2, 0))
def test_returned_boosters_keep_device(monkeypatch):
    """Without a GPU XGBoost resets `device`, so mocks report a GPU and record what is set."""
    set_param, save_config = xgboost.Booster.set_param, xgboost.Booster.save_config

    def set_param_except_device(booster, params, value=None):
        pairs = list(params.items()) if isinstance(params, dict) else params
        pairs = [(params, value)] if isinstance(params, str) else list(pairs)
        vars(booster).update(pair for pair in pairs if pair[0] == "device")
        set_param(booster, [pair for pair in pairs if pair[0] != "device"])

    def save_config_with_device(booster):
        config = json.loads(save_config(booster))
        config["learner"]["generic_param"]["device"] = "cuda:1"
        return json.dumps(config)

    expected = XGB.predict(XGB.train(X, Y, MAE(), 3), X)
    monkeypatch.setattr(xgboost.Booster, "set_param", set_param_except_device)
    monkeypatch.setattr(xgboost.Booster, "save_config", save_config_with_device)
    model = XGB.train(X, Y, MAE(), 3)
    updated = [leafrefit.refit(model, X, Y), leafrefit.calibrate(model, X, Y)]
    for booster in (model, *updated, *leafrefit.split_outputs(model)):
        assert vars(booster).get("device") == "cuda:1"
    assert_array_equal(leafrefit.predict(model, DeviceArray(X)), expected)


def test_contributions_end_at_best_iteration():
    X, y = generate_regression_data(900)
    model = create_regressor(XGB, n_estimators=200, learning_rate=0.7, early_stopping_rounds=5)
    model.fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    values = leafrefit.predict(model, X, pred_contribs=True)
    np.testing.assert_allclose(values.sum(axis=1), model.predict(X), atol=1e-4)


def test_predict_validates_and_broadcasts_base_margin():
    X, y = generate_regression_data(900)
    model, days = XGB.train(X, np.abs(y), Quantile([0.1, 0.9], link="log")), np.full(len(y), 60.0)
    once, exposed = (leafrefit.predict(model, X, base_margin=m) for m in (0 * days, np.log(days)))
    np.testing.assert_allclose(exposed, 60 * once, rtol=1e-5)
    with pytest.raises(ValueError, match="logarithm"):
        leafrefit.predict(model, X, base_margin=days)


def test_predict_keeps_order_of_targets():
    X, y = generate_regression_data()
    model = XGB.train(X, np.column_stack([y + 100, y]), MAE(), 5)
    np.testing.assert_allclose(predict(model, X), XGB.predict(model, X))


def test_predict_sorts_levels_but_not_contributions(engine):
    X, y = generate_regression_data()
    model = engine.reload_model(engine.train(X, y, Quantile([0.45, 0.55]), 30, rate=0.9))
    raw = engine.predict(model, X)
    assert (np.diff(raw) < 0).any()
    np.testing.assert_allclose(predict(model, X), np.sort(raw, axis=1))
    for each in (model, engine.train(X, y, Quantile(0.9), 5)):
        data, name = (
            (XGB.create_dataset(X), "pred_contribs") if engine is XGB else (X, "pred_contrib")
        )
        np.testing.assert_array_equal(
            predict(each, data, **{name: True}), engine.predict_contributions(each, X)
        )


@pytest.mark.filterwarnings("error::UserWarning")
def test_predict_matches_regressors_columns_by_name(engine):
    X, y = generate_regression_data()
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = engine.Regressor(n_estimators=5, verbosity=0).fit(frame, y)
    np.testing.assert_allclose(predict(model, frame[list("dcba")]), model.predict(frame))


@pytest.mark.parametrize("link", ["identity", "log"])
def test_predict_adds_base_margin(engine, link):
    (values, target), margin = generate_regression_data(), np.linspace(-1, 1, 600)
    source = engine.train(values, np.exp(target / 3), MAE(link=link))
    model = refit(source, values, np.exp(target / 3), base_margin=margin)
    without, given = (predict(model, values, base_margin=m) for m in (0 * margin, margin))
    expected = without * np.exp(margin) if link == "log" else without + margin
    np.testing.assert_allclose(given, expected, rtol=1e-4, atol=1e-5)
