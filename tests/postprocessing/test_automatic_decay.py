"""Seeded property tests of what the default refit and calibrate decide from the given rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost

import leafrefit
from leafrefit import audit_leaves, calibrate, coverage, predict, refit
from leafrefit.objectives import MAE, Quantile, Tweedie
from tests.helpers.engines import LGB, XGB, needs_xgboost
from tests.helpers.panels import DAY_COUNT, SEEDS, Panel, get_panel_model, train_model
from tests.helpers.samples import generate_regression_data


def compute_log_cosh_derivatives(prediction, data):
    slope = np.tanh(prediction - data.get_label())
    return slope, 1.001 - slope**2


def create_huber_objective(hessian):
    def compute_derivatives(prediction, data):
        gradient = np.clip(prediction - data.get_label(), -1, 1)
        return hessian * gradient, np.full(len(gradient), hessian)

    return compute_derivatives


CUSTOM_OBJECTIVES = [compute_log_cosh_derivatives, *map(create_huber_objective, (2, 0.3, 100))]
CUSTOM_OBJECTIVES += [MAE(), Quantile(0.9)]
NATIVE_OBJECTIVES = {
    XGB: ["reg:squarederror", "reg:absoluteerror", "reg:quantileerror", "count:poisson"],
    LGB: ["regression", "l1", "quantile", "poisson"],
}
SAMPLING_PARAMS = {
    XGB: [{}, {"subsample": 0.6}, {"subsample": 0.5, "sampling_method": "gradient_based"}],
    LGB: [{}, {"bagging_fraction": 0.6, "bagging_freq": 1}, {"data_sample_strategy": "goss"}],
}


def choose_option(rng, options):
    return options[rng.integers(len(options))]


@needs_xgboost((3, 2))
@pytest.mark.parametrize("seed", range(60))
def test_large_leaves_are_exact_on_data_that_includes_training_rows(engine, seed):
    rng = np.random.default_rng(seed)
    training_count = choose_option(rng, [400, 1500, 4000])
    X, y = generate_regression_data(
        round(training_count * choose_option(rng, [1, 1, 1.1, 2])), seed
    )
    y = np.exp(y / 4)
    weights = [None, None, rng.uniform(0.5, 2, len(y)), rng.integers(1, 50, len(y)) * 1.0]
    params = choose_option(rng, SAMPLING_PARAMS[engine]) | {"depth": choose_option(rng, [1, 3, 6])}
    objective = choose_option(rng, CUSTOM_OBJECTIVES + NATIVE_OBJECTIVES[engine] * 2)
    if isinstance(objective, str):  # The custom functions would train on rows of zero weight.
        weights.append(rng.integers(0, 3, len(y)) * 1.0)
    weight = choose_option(rng, weights)
    params["objective" if isinstance(objective, str) else "loss"] = objective
    if objective == "reg:quantileerror":
        params["quantile_alpha"] = 0.8
    training_weight = None if weight is None else weight[:training_count]
    min_rows = choose_option(rng, [1, 20])
    model = engine.train_native(
        X[:training_count],
        y[:training_count],
        30,
        weight=training_weight,
        min_rows=min_rows,
        **params,
    )

    if weight is not None:
        weight = weight * choose_option(rng, [1, 1 / weight.sum(), 1e4])
    loss = choose_option(rng, [MAE(), Quantile(0.8)])
    refitted = refit(model, X, y, loss, sample_weight=weight)
    audit = audit_leaves(refitted, X, y, sample_weight=weight)
    is_large = audit.columns["row_count"] >= 25
    assert is_large.any()
    assert audit.is_exact[is_large].all()


@pytest.mark.parametrize("update", [refit, calibrate])
@pytest.mark.parametrize("params", [{"loss": Quantile(0.9)}, {"base_score": 3.0}], ids=str)
def test_unrecorded_loss_must_be_given(update, params):
    X, y = generate_regression_data()
    with pytest.raises(ValueError, match="loss is required"):
        update(XGB.train_native(X, y, **params), X, y)


@pytest.mark.parametrize("update", [refit, calibrate])
@pytest.mark.parametrize("engine_name", ["lightgbm", "xgboost"])
@pytest.mark.slow
def test_estimator_keeps_its_coverage_on_training_rows_plus_new_ones(update, engine_name):
    loss = Quantile([0.1, 0.5, 0.9])
    X_test, y_test = generate_regression_data(5000, 99)
    differences = []
    for seed in SEEDS:
        X, y = generate_regression_data(900, seed)
        model = leafrefit.LeafRefitRegressor(loss, engine_name, random_state=seed)
        model.fit(X[:400], y[:400])
        expected = update(model, X[400:], y[400:]).predict(X_test)
        order = np.random.default_rng(seed).permutation(900)
        actual = update(model, X[order].astype(np.float32), y[order]).predict(X_test)
        np.testing.assert_allclose(actual, expected, atol=0.02 * y.std())
        updated = refit(model, X[:440], y[:440])
        before, after = (coverage(y_test, each.predict(X_test)).below for each in (model, updated))
        differences.append(after - before)
    assert np.median(np.abs(differences), axis=0).max() < 0.03


def test_estimator_needs_new_rows_for_calibration_or_new_level():
    X, y = generate_regression_data(300)
    model = leafrefit.LeafRefitRegressor(n_estimators=20, random_state=0).fit(X, y)
    np.testing.assert_array_equal(refit(model, X, y).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="100% are training rows"):
        calibrate(model, X, y)
    with pytest.raises(ValueError, match="not trained on; got 0"):
        refit(model, X, y, Quantile(0.9))


def test_new_counts_equal_to_training_rows_are_not_dropped():
    panel = Panel(0, typical=3.0)
    model = get_panel_model("estimator", panel, Quantile(0.8))
    X, y = panel.generate_days(DAY_COUNT, 60)
    below, at_or_below = coverage(y, predict(calibrate(model, X, y), X))
    assert below - 0.02 < 0.8 < at_or_below + 0.02


@pytest.mark.parametrize("update", [refit, calibrate])
@pytest.mark.parametrize("kind", ["xgboost", "lightgbm", "estimator"])
def test_new_level_from_partial_overlap_raises(update, kind):
    for panel in (Panel(seed, columns=2) for seed in SEEDS):
        model = get_panel_model(kind, panel, MAE())
        with pytest.raises(ValueError, match=r"Changing loss.*\d+%.*extrapolate=True"):
            update(model, *panel.generate_days(DAY_COUNT, 60, range(20, 30)), Quantile(0.9))


@pytest.mark.parametrize("update", [refit, calibrate])
def test_one_store_leaves_model_of_unknown_loss_unchanged(update):
    for panel in (Panel(seed, columns=2) for seed in SEEDS):
        loss = Quantile(0.9)
        model = XGB.train_native(*panel.generate_days(0, DAY_COUNT), 100, loss, rate=0.3, depth=6)
        with warnings.catch_warnings(action="ignore"):
            updated = update(model, *panel.generate_days(DAY_COUNT, 30, [29]), loss)
        assert panel.compute_loss(updated, loss, range(29)) < 1.1 * panel.compute_loss(
            model, loss, range(29)
        )


@pytest.mark.parametrize("absent_store", [0, 14, 29])
def test_refit_preserves_loss_of_absent_category(engine, absent_store):
    panel = Panel(0, columns=2)

    def create_frame(X):
        return pd.DataFrame(
            {"store": pd.Categorical(X[:, 0].astype(int), range(30)), "day": X[:, 1]}
        )

    X, y = panel.generate_days(0, DAY_COUNT)
    model = engine.train(create_frame(X), y, MAE(), 60, rate=0.3, depth=5, min_rows=20)
    stores = np.delete(np.arange(30), absent_store)
    X_new, y_new = panel.generate_days(DAY_COUNT, 28, stores, growth=1.5)
    with pytest.warns(UserWarning, match="lack at least one of its series"):
        updated = refit(model, create_frame(X_new), y_new)
    absent_rows = create_frame(X[X[:, 0] == absent_store])
    np.testing.assert_allclose(predict(updated, absent_rows), predict(model, absent_rows), 1e-5)


def test_category_that_training_lacked_is_not_an_absent_series(engine):
    rng = np.random.default_rng(0)
    stores = rng.integers(1, 11, 3000)
    X = pd.DataFrame({"store": pd.Categorical(stores, range(12)), "price": rng.random(3000)})
    y = 3 * np.sin(2 * stores) + X.price.to_numpy() + rng.normal(size=3000)
    model = engine.train(X[:2500], y[:2500], MAE(), 30, rate=0.3)
    for update in (refit, calibrate):
        updated = update(model, X[2500:], y[2500:] + 2)
        assert np.mean(predict(updated, X) - predict(model, X)) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm", "estimator"])
@pytest.mark.parametrize("loss", [MAE(), Tweedie(1)], ids=repr)
def test_calibrate_on_batch_of_zeros_keeps_model(kind, loss):
    panel = Panel(0)
    model = get_panel_model(kind, panel, loss)
    X, y = panel.generate_days(DAY_COUNT, 1, growth=0)
    with pytest.warns(UserWarning, match="all but 0 of the 30 targets are equal"):
        updated = calibrate(model, X, y)
    np.testing.assert_allclose(predict(updated, X), predict(model, X), rtol=1e-5)


@pytest.mark.parametrize("update", [refit, calibrate])
def test_warning_is_issued_only_for_withheld_change(engine, update):
    for panel in (Panel(seed, columns=2) for seed in SEEDS):
        model = train_model(engine.name, *panel.generate_days(0, DAY_COUNT), MAE())
        with warnings.catch_warnings(action="error"):
            update(model, *panel.generate_days(DAY_COUNT, 28, [25]))
        expected = r"applied 0% of a change of [\d.]+ .* part of the model \(\d+%\)"
        with pytest.warns(UserWarning, match=expected) as caught:
            update(model, *panel.generate_days(DAY_COUNT, 28, [25], growth=2))
        assert [each.filename for each in caught] == [__file__]


def test_refit_drops_stale_best_score(engine):
    X, y = generate_regression_data()
    if engine is XGB:
        model = xgboost.XGBRegressor(early_stopping_rounds=3)
        model.fit(X, y, eval_set=[generate_regression_data(100, 1)], verbose=False)
        assert hasattr(model, "best_score")
        assert not hasattr(refit(model, X, y, MAE()), "best_score")
    else:
        X_valid, y_valid = generate_regression_data(100, 1)
        model = engine.Regressor(early_stopping_round=3, verbose=-1)
        assert model.fit(X, y, eval_X=X_valid, eval_y=y_valid).best_score_
        refitted = refit(model, X, y, MAE())
        assert not refitted.best_score_
        assert not refitted.booster_.best_score


@pytest.mark.parametrize("seed", SEEDS)
def test_refit_to_mae_does_not_raise_test_loss_under_outliers(seed):
    rng = np.random.default_rng(seed)
    X, y = generate_regression_data(6000, seed, columns=8)
    noisy_y = y + (rng.random(6000) < 0.03) * rng.normal(0, 50, 6000)
    model = xgboost.train({}, xgboost.DMatrix(X[:4000], noisy_y[:4000]), 100, obj=MAE())
    refitted = refit(model, X[:4000], noisy_y[:4000], MAE())
    before, after = (MAE().metric(y[4000:], predict(each, X[4000:])) for each in (model, refitted))
    assert after <= before
