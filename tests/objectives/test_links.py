"""The log link, against SciPy by attained loss and against the engines' own predictions."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import leafrefit
from leafrefit import calibrate, intercept, refit
from leafrefit.objectives import MAE, MAPE, Expectile, Huber, Quantile, Tweedie
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import Inventory, Poisson, generate_counts

X, y, MEAN = generate_counts(400, level=1.5)
WEIGHT = np.random.default_rng(0).integers(0, 4, 400).astype(float)
EXPOSURE = np.log(np.random.default_rng(1).uniform(0.5, 4, 400)).astype("f4").astype(float)
NATIVE = {XGB: ["count:poisson", "reg:gamma", "reg:tweedie"], LGB: ["poisson", "gamma", "tweedie"]}


class LogInventory(Inventory):
    link = "log"


LOSSES = [
    MAE(link="log"),
    Quantile(0.9, link="log"),
    MAPE(1, link="log"),
    Huber(2.0, link="log"),
    Expectile(0.8, link="log"),
    LogInventory(),
    Poisson(),
]


def predict_reloaded(engine, model, X, margin=None):
    """What the saved model predicts by itself."""
    model = engine.reload_model(model)
    if engine is XGB:
        return model.predict(XGB.create_dataset(X, margin=margin)).astype(float)
    return model.predict(X) * np.exp(0 if margin is None else margin)


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("margin", [None, EXPOSURE], ids=["intercept", "exposure"])
def test_no_other_factor_has_lower_loss(engine, loss, margin):
    settings = {"weight": WEIGHT, "margin": margin, "rate": 1.0, "min_rows": 30}
    trained = engine.train(X, y + 1, loss, 2, options={"grow_fraction": 0.5}, **settings)
    source = engine.train_native(X, y, 2, **settings)
    refitted = refit(source, X, y + 1, loss, sample_weight=WEIGHT, base_margin=margin, decay=0)
    for model in (trained, refitted):
        prediction, last = (
            predict_reloaded(engine, model, X, margin),
            engine.predict_leaves(model, X)[:, -1],
        )
        for rows in (last == leaf for leaf in np.unique(last)):

            def total(step, rows=rows, at=prediction):
                return np.sum(WEIGHT[rows] * loss.value(y[rows] + 1, at[rows] * np.exp(step)))

            best = minimize_scalar(total, bounds=(-2, 2), options={"xatol": 1e-10}).fun
            assert total(0) <= best + 1e-5 * abs(best)


@pytest.mark.parametrize("loss", LOSSES[:2] + LOSSES[3:], ids=lambda loss: type(loss).__name__)
def test_leaves_of_zeros_take_bounded_steps(engine, loss):
    target = y * (X[:, 2] > 0.3)
    model = engine.train(X, target, loss, 150, rate=0.5, min_rows=10)
    prediction = predict_reloaded(engine, model, X)
    assert 0 < np.median(prediction[X[:, 2] < 0]) < 0.01
    assert prediction.max() < 3 * y.max()
    assert loss.metric(target, prediction) < loss.metric(
        target, np.full(400, intercept(target, loss))
    )
    assert predict_reloaded(engine, engine.train(X, 0 * y, loss, 3), X).max() < 0.01


@pytest.mark.parametrize("level", [-4, 7], ids=["rare", "near 1,000"])
def test_users_poisson_loss(engine, level):
    (values, target, _), (X_test, y_test, mean) = (
        generate_counts(8000, 0, level),
        generate_counts(8000, 1, level),
    )
    model = engine.train(values, target, Poisson(), 60, min_rows=100)
    flat, fitted, true = (
        Poisson().metric(y_test, each)
        for each in (np.full(8000, target.mean()), predict_reloaded(engine, model, X_test), mean)
    )
    assert flat - fitted > 0.5 * (flat - true)
    assert intercept(target, Poisson()) == pytest.approx(target.mean())


@pytest.mark.parametrize("family", range(3))
def test_native_models_keep_their_link(engine, family):
    values, target, _ = generate_counts(4000, level=3)
    source = engine.train_native(
        values, target + 0.5, 60, objective=NATIVE[engine][family], min_rows=20
    )
    same = refit(source, values, target, MAE(), decay=1, learning_rate=0.1)
    np.testing.assert_allclose(
        predict_reloaded(engine, same, X), predict_reloaded(engine, source, X), rtol=2e-5
    )
    upper = predict_reloaded(
        engine, refit(source, values, target, Quantile(0.9), learning_rate=0.1), values
    )
    assert upper.min() > 0
    assert np.average(target <= upper, weights=upper) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("objective", NATIVE[XGB])
@pytest.mark.parametrize("start", [0.5, 30.0])
def test_small_batch_preserves_loss_under_any_native_hessian(objective, start):
    X, y, _ = generate_counts(12_000, level=3)
    y += 0.5
    source = XGB.train_native(
        X[:4000], y[:4000], 100, rate=0.3, objective=objective, base_score=start
    )
    refitted = refit(source, X[4000:4100], y[4000:4100])
    before, after = (
        Tweedie().metric(y[5000:], predict_reloaded(XGB, model, X[5000:]))
        for model in (source, refitted)
    )
    assert after < 1.05 * before


def test_calibration_multiplies(engine):
    model, (validation_set, target, _) = (
        engine.train(X, y, Quantile(0.8, link="log")),
        generate_counts(499, 1, 3),
    )
    factor = np.sort(target / predict_reloaded(engine, model, validation_set))[399]
    moved = predict_reloaded(
        engine, calibrate(model, validation_set, target, Quantile(0.8)), validation_set
    )
    assert np.mean(target <= moved * (1 + 1e-6)) == pytest.approx(0.8, abs=0.02)
    assert np.median(moved / predict_reloaded(engine, model, validation_set)) == pytest.approx(
        factor, rel=0.15
    )
    with pytest.raises(ValueError, match="link"):
        calibrate(model, validation_set, target, Quantile(0.8, link="identity"))


def test_monotone_constraints_hold(engine):
    model = engine.train(
        X, y, LOSSES[1], 20, rate=0.5, **engine.create_monotone_params(1, -1, 0, 0)
    )
    grid = np.linspace(-3, 3, 200)[:, None]
    for direction in ([1, 0, 0, 0], [0, -1, 0, 0]):
        assert np.diff(predict_reloaded(engine, model, grid * direction)).min() >= 0


def test_several_levels():
    loss = Quantile([0.3, 0.5, 0.9], link="log")
    model = XGB.train(X, y, loss, 60)
    np.testing.assert_allclose(
        leafrefit.predict(model, X), np.sort(predict_reloaded(XGB, model, X))
    )
    np.testing.assert_allclose(
        np.exp(XGB.predict(model, X)), predict_reloaded(XGB, model, X), rtol=1e-5
    )
    for call in (lambda: LGB.train(X, y, loss), lambda: refit(LGB.train_native(X, y), X, y, loss)):
        with pytest.raises(ValueError, match="one model per level"):
            call()


def test_logged_metric_is_saved_models_and_training_continues():
    loss, history = Quantile(0.9, link="log"), {}
    evals = {"evals": [(XGB.create_dataset(X, y, margin=EXPOSURE), "v")], "evals_result": history}
    first = XGB.train(X, y, loss, 3)
    model = XGB.train(
        X, y, Quantile(0.9), 3, options=evals | {"xgb_model": first, "verbose_eval": 0}
    )
    expected = loss.metric(y, predict_reloaded(XGB, model, X, EXPOSURE))
    assert history["v"]["quantile"][-1] == pytest.approx(expected, rel=1e-5)
    model = LGB.train(
        X, y, loss, 3, options={"valid_sets": [LGB.create_dataset(X, y)]}, metric="poisson"
    )
    assert model.best_score["valid_0"]["poisson"] == pytest.approx(
        Poisson().metric(y, model.predict(X))
    )


def test_input_outside_link_domain_raises(engine):
    loss = MAE(link="log")
    for call in (
        lambda: engine.train(X, y - 3, loss),
        lambda: refit(engine.train_native(X, y), X, y - 3, loss),
        lambda: intercept(y - 3, loss),
    ):
        with pytest.raises(ValueError, match="y holds -3"):
            call()
    with pytest.raises(ValueError, match="native trainer"):
        engine.train_native(X, y, loss=loss)
    with pytest.raises(ValueError, match="link must be"):
        MAE(link="logit")
