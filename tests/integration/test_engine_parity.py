"""Agreement with the engines' own line searches."""

import numpy as np
import pytest

import leafrefit
from leafrefit.objectives import MAE, Quantile
from tests.helpers.engines import LGB, XGB, XGBOOST_VERSION, needs_xgboost
from tests.helpers.samples import generate_regression_data

# The line search of XGBoost 1.7 does not apply eta, which is 0.1 in these tests.
APPLIED_RATE = 0.1 if XGBOOST_VERSION >= (2, 0) else 1.0


def assert_restores(engine, native, X, y, loss, max_gap=1e-5, **options):
    refitted = leafrefit.refit(engine.overwrite_leaves(native), X, y, loss, decay=0, **options)
    gap = np.abs(engine.predict(refitted, X) - engine.predict(native, X)).max() / y.std()
    print(f"largest gap: {gap:.1e} sd")
    assert gap < max_gap


@needs_xgboost(below=(3, 4))
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("level", [None, pytest.param(0.9, marks=needs_xgboost((2, 0)))])
def test_refit_restores_native_xgboost(level, weighted):
    X, y = generate_regression_data(3000)
    weight = np.random.default_rng(0).uniform(0.5, 2, 3000).astype("f4") if weighted else None
    method = "inverted_cdf" if weighted else "weibull"
    params, loss = {"objective": "reg:absoluteerror"}, MAE(method=method)
    if level:
        params = {"objective": "reg:quantileerror", "quantile_alpha": level}
        loss = Quantile(level, method=method)
    native = XGB.train_native(X, y, 50, weight=weight, depth=5, **params)
    # Each round passes on the float32 rounding error of the residuals, multiplied by the rate.
    options = {"learning_rate": APPLIED_RATE, "max_gap": 1e-4 * APPLIED_RATE}
    assert_restores(XGB, native, X, y, loss, sample_weight=weight, **options)


@needs_xgboost(below=(3, 4))
@pytest.mark.parametrize("tree_method", ["hist", "approx"])
def test_refit_detects_rate_that_native_xgboost_applied(tree_method):
    X, y = generate_regression_data(3000)
    native = XGB.train_native(X, y, 10, objective="reg:absoluteerror", tree_method=tree_method)
    refitted = leafrefit.refit(native, X, y, MAE(method="weibull"), decay=0)
    assert np.abs(XGB.predict(refitted, X) - XGB.predict(native, X)).max() < 1e-5 * y.std()


@needs_xgboost((3, 2), (3, 4))
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_refit_keeps_native_multi_quantile(strategy):
    X, y = generate_regression_data(1000)
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.25, 0.75]}
    native = XGB.train_native(X, y, multi_strategy=strategy, **params)
    refitted = leafrefit.refit(native, X, y, Quantile([0.25, 0.75], method="weibull"), decay=0)
    np.testing.assert_allclose(XGB.predict(refitted, X), XGB.predict(native, X), atol=1e-5)


@pytest.mark.parametrize("level", [None, 0.9])
def test_refit_restores_native_lightgbm(level):
    X, y = generate_regression_data(3000)
    params = {"objective": "quantile", "alpha": level} if level else {"objective": "l1"}
    native = LGB.train_native(X, y, 50, depth=5, min_rows=20, **params)
    assert_restores(LGB, native, X, y, Quantile(level or 0.5, method="linear"))


@pytest.mark.parametrize(
    ("engine", "objective", "method"),
    [
        pytest.param(XGB, "reg:absoluteerror", "weibull", marks=needs_xgboost((2, 0), (3, 4))),
        (LGB, "l1", "linear"),
    ],
)
def test_training_matches_native_objective(engine, objective, method):
    (X, y), (X_test, y_test) = generate_regression_data(20_000), generate_regression_data(20_000, 1)
    loss, errors = MAE(adaptive=False, method=method), []
    for rounds in (1, 100):
        native = engine.predict(
            engine.train_native(X, y, rounds, depth=5, objective=objective), X_test
        )
        actual = engine.predict(engine.train(X, y, loss, rounds, depth=5), X_test)
        errors.append(
            (
                np.abs(actual - native).max(),
                loss.metric(y_test, actual) / loss.metric(y_test, native),
            )
        )
    print(f"first tree differs by {errors[0][0]:.1e}; loss ratio {errors[1][1]:.5f}")
    assert errors[0][0] < 1e-6
    assert errors[1][1] == pytest.approx(1, abs=0.005)
