import dataclasses
import inspect
import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.metrics import mean_tweedie_deviance

import leafrefit
from leafrefit import predict
from leafrefit.objectives import MAE, MAPE, Huber, Loss, Quantile, Tweedie
from tests.helpers.engines import LGB, XGB, XGBOOST_VERSION
from tests.helpers.samples import Expectile, Inventory, generate_counts, generate_regression_data

BUILT_IN = [MAE(), Quantile(0.9), Huber(), Huber(0.7), MAPE(0.5)]
X, y = generate_regression_data(1500)


@pytest.mark.parametrize("loss", [MAE(), Quantile(0.2), Huber(0.7), MAPE(0.5)], ids=repr)
def test_gradient_is_derivative_of_value(loss):
    y, prediction = np.random.default_rng(0).normal(size=(2, 200))
    slope = (loss.value(y, prediction + 1e-7) - loss.value(y, prediction - 1e-7)) / 2e-7
    np.testing.assert_allclose(loss.gradient(y, prediction), slope, atol=1e-6)


def test_textbook_gradients_and_weights():
    y, prediction, weight = np.array([1.0, 2, 3]), np.full(3, 2.0), np.array([2.0, 4, 6])
    for loss, expected in [
        (MAE(adaptive=False), [1, 0, -1]),
        (Quantile(0.9, adaptive=False), [0.1, 0, -0.9]),
        (Huber(0.5, adaptive=False), [0.5, 0, -0.5]),
        (MAPE(adaptive=False), [1, 0, -1 / 3]),
    ]:
        gradient, hessian = loss(y, prediction, weight)
        np.testing.assert_allclose(hessian, [0.5, 1, 1.5])
        np.testing.assert_allclose(gradient, hessian * expected)


@pytest.mark.parametrize("loss", BUILT_IN, ids=repr)
def test_losses_are_immutable_picklable_and_have_hessian_one(loss):
    with pytest.raises(dataclasses.FrozenInstanceError):
        loss.adaptive = False
    assert pickle.loads(pickle.dumps(loss.metric)).loss == loss
    assert (loss(generate_regression_data()[1], np.zeros(600))[1] == 1).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quantile(1.0), "between 0 and 1"),
        (lambda: Quantile(float("nan")), "between 0 and 1"),
        (lambda: Quantile("0.5"), "between 0 and 1"),
        (lambda: Quantile([0.9, 0.1]), "increasing"),
        (lambda: Quantile([]), "levels"),
        (lambda: Quantile(np.linspace(0.01, 0.99, 1001)), "1000 levels"),
        (lambda: Huber(0), "delta"),
        (lambda: MAPE(-1), "floor"),
        (lambda: MAE(method="nearest"), "method"),
        (lambda: MAPE().value(np.zeros(2), np.ones(2)), "floor"),
        (lambda: Quantile([0.1, 0.9])(np.ones(3), np.ones(3)), "num_target"),
    ],
)
def test_invalid_settings_raise(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_metrics_match_scikit_learn_and_weight_invariants():
    rng = np.random.default_rng(1)
    (y, prediction), weight = rng.normal(size=(2, 50)), rng.integers(0, 4, 50)
    for loss, oracle in [
        (MAE(), metrics.mean_absolute_error),
        (Huber(), metrics.mean_absolute_error),
        (MAPE(), metrics.mean_absolute_percentage_error),
        (Quantile(0.8), lambda *a: metrics.mean_pinball_loss(*a, alpha=0.8)),
    ]:
        expected = oracle(y.repeat(weight), prediction.repeat(weight))
        assert loss.metric(y, prediction, sample_weight=weight * 1e6) == pytest.approx(expected)


@pytest.mark.parametrize("loss", [*BUILT_IN[:3], MAPE(), Inventory(), Expectile()], ids=repr)
@pytest.mark.parametrize(("level", "spread"), [(0.3, 0.02), (2e5, 1.5e4)])
def test_default_learns_with_no_intercept(engine, loss, level, spread):
    X, y = generate_regression_data(2000)
    y = level + spread * y
    prediction = engine.predict(engine.train_native(X, y, 100, loss), X)
    exact = engine.predict(engine.train(X, y, loss, 100), X)
    assert loss.metric(y, prediction) < 1.15 * loss.metric(y, exact)


def test_regressors_pass_weights_to_objective_and_metric(engine):
    X, y = generate_regression_data()
    weight = np.where(np.arange(600) % 2, 50.0, 1.0)
    y = y + 10 * (weight > 1)
    loss = MAE()
    if engine is XGB:
        if "sample_weight" not in inspect.getsource(XGB.module.sklearn._objective_decorator):
            pytest.skip("this wrapper never hands weights to an objective")
        model = engine.Regressor(objective=loss, eval_metric=loss.metric, max_depth=2)
        model.fit(
            X,
            y,
            sample_weight=weight,
            eval_set=[(X, y)],
            sample_weight_eval_set=[weight],
            verbose=False,
        )
        logged = model.evals_result()["validation_0"]["mae"][-1]
    else:
        model = engine.Regressor(objective=loss, verbose=-1, num_leaves=4)
        model.fit(
            X,
            y,
            sample_weight=weight,
            eval_set=[(X, y)],
            eval_sample_weight=[weight],
            eval_metric=loss.metric,
        )
        logged = next(iter(model.evals_result_.values()))["mae"][-1]
    error = np.abs(y - model.predict(X))
    assert np.median(error[weight > 1]) < 1
    assert logged == pytest.approx(np.average(error, weights=weight), rel=1e-4)


def test_metric_in_both_train_functions():
    X, y = generate_regression_data()
    loss, history, data = Quantile(0.9), {}, XGB.create_dataset(X, y)
    options = {"evals": [(data, "own")], "evals_result": history, "verbose_eval": False}
    model = XGB.module.train(
        XGB.create_params(), data, 5, obj=loss, custom_metric=loss.metric, **options
    )
    expected = metrics.mean_pinball_loss(y, model.predict(data), alpha=0.9)
    assert history["own"]["quantile"][-1] == pytest.approx(expected, rel=1e-4)
    data = LGB.create_dataset(X, y)
    model = LGB.module.train(LGB.create_params(objective=loss), data, 5, [data], feval=loss.metric)
    expected = metrics.mean_pinball_loss(y, model.predict(X), alpha=0.9)
    assert model.best_score["training"]["quantile"] == pytest.approx(expected)


def test_several_levels_in_native_trainer():
    X, y = generate_regression_data(2000)
    loss = Quantile([0.2, 0.8])
    for model, engine in [
        (XGB.train_native(X, y, 80, loss, num_target=2), XGB),
        (LGB.train_native(X, y, 80, loss, num_class=2), LGB),
    ]:
        np.testing.assert_allclose(
            (y[:, None] < engine.predict(model, X)).mean(axis=0), [0.2, 0.8], atol=0.03
        )


def test_unlearnable_targets_raise_with_workaround(engine):
    X, y = generate_regression_data()
    with pytest.raises(ValueError, match=r"base_score=leafrefit\.intercept"):
        engine.train_native(X, y + 1e4, 5, MAE())
    has_gain_floor = engine is XGB and XGBOOST_VERSION < (3, 5)
    with pytest.raises(ValueError, match="rescale"):
        engine.train_native(X, y * (1e-6 if has_gain_floor else 1e-20), 5, MAE())


def test_documented_offset_workaround_trains():
    X, y = generate_regression_data()
    model = XGB.train_native(X, y + 1e4, 100, MAE(), base_score=leafrefit.intercept(y + 1e4, MAE()))
    assert np.abs(y + 1e4 - XGB.predict(model, X)).mean() < 0.6


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_tweedie_is_scikit_learn_deviance_with_exact_leaves(engine, power):
    values, target, mean = generate_counts()
    target, loss = target + (power == 2), Tweedie(power)
    assert loss.metric(target, mean) == pytest.approx(
        mean_tweedie_deviance(target, mean, power=power)
    )
    model = engine.train(values, target, loss, 2, rate=1.0, depth=2, min_rows=200)
    prediction, leaf = predict(model, values), engine.predict_leaves(model, values)[:, -1]
    for rows in (leaf == each for each in np.unique(leaf)):
        losses = [
            loss.metric(target[rows], factor * prediction[rows]) for factor in (0.999, 1, 1.001)
        ]
        assert np.argmin(losses) == 1


def test_gradient_that_contradicts_its_value_raises(engine):
    class Swapped(Loss):
        def value(self, y, prediction):
            return Quantile(0.75).value(y, prediction)

        def gradient(self, y, prediction):
            return Quantile(0.25).gradient(y, prediction)

    with pytest.raises(ValueError, match="not the derivative"):
        engine.train(X, y, Swapped(), 1)
