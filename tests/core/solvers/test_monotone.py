import numpy as np
import pandas as pd
import pytest

from leafrefit import refit
from leafrefit.objectives import MAE, Huber, Quantile
from tests.helpers.engines import XGB
from tests.helpers.samples import Inventory, generate_regression_data, generate_table


def compute_max_violation(engine, model, X, feature, sign):
    """The largest step the wrong way along a dense grid, from 40 rows."""
    frame = pd.DataFrame(X)
    grid = np.linspace(frame.iloc[:, feature].min() - 1, frame.iloc[:, feature].max() + 1, 300)
    probes = frame.iloc[np.repeat(np.arange(40), len(grid))].copy()
    probes.isetitem(feature, np.tile(grid, 40))
    predictions = engine.predict(model, probes if hasattr(X, "iloc") else probes.to_numpy())
    return (-sign * np.diff(predictions.reshape(40, len(grid), -1), axis=1)).max()


@pytest.mark.parametrize("seed", range(12))
def test_no_violation_on_dense_grids(engine, seed):
    rng = np.random.default_rng(seed)
    loss = [MAE(), Quantile(0.9), Huber(), Inventory(), Quantile([0.2, 0.8]), Quantile(0.05)][
        seed % 6
    ]
    X, y = generate_table(500, seed)
    signs, depth = (int(rng.choice([-1, 1])), int(rng.integers(-1, 2)), 0), int(rng.integers(2, 7))
    trained = engine.train(
        X, y, loss, 10, rate=0.5, depth=depth, **engine.create_monotone_params(*signs)
    )
    free = engine.train_native(X, y, 10, rate=0.5, depth=depth)
    few, decay = generate_table(25, seed + 100), ["auto", 0, 0.5][seed % 3]
    for model in [
        trained,
        refit(engine.reload_model(trained), *few, loss, decay=decay),
        refit(free, X, y, loss, decay=decay, monotone_constraints=signs),
        refit(free, *few, loss, decay=decay, monotone_constraints=signs),
    ]:
        for feature in np.flatnonzero(signs):
            assert compute_max_violation(engine, model, X, feature, signs[feature]) <= 0


def test_models_own_constraints_are_used(engine):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (1000, 1))
    y = X[:, 0] * np.sin(X[:, 0]) + rng.normal(size=1000)
    stock = engine.train_native(X, y, 50, **engine.create_monotone_params(1))
    assert compute_max_violation(engine, refit(stock, X, y, Quantile(0.9)), X, 0, 1) <= 0
    freed = refit(stock, X, y, Quantile(0.9), monotone_constraints=())
    assert compute_max_violation(engine, freed, X, 0, 1) > 0


def test_leaves_stay_exact_where_no_constraint_binds(engine):
    # Monotone in the first feature, although the two sides of its split overlap in value.
    X = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    model = engine.train_native(X, 10 * X[:, 0] + 6 * X[:, 1], 1, rate=1.0, depth=2)
    y = X[:, 0] + 10 * X[:, 1]
    refitted = refit(model, X, y, MAE(), decay=0, monotone_constraints=[1, 0])
    np.testing.assert_allclose(engine.predict(refitted, X), y, atol=1e-6)


def test_constraint_violating_leaves_take_pooled_minimiser(engine):
    X = np.repeat([0.0, 1, 2], [5, 4, 3])[:, None]
    y = np.array([10.0, 11, 12, 13, 14, 0, 1, 2, 3, 50, 51, 52])
    model = engine.train_native(X, (X[:, 0] - 1) * 9, 1, rate=1.0, depth=2)
    refitted = refit(model, X, y, MAE(), decay=0, monotone_constraints=[1])
    np.testing.assert_allclose(engine.predict(refitted, X), [10] * 9 + [51] * 3, atol=1e-6)


def test_reloaded_xgboost_model_requires_explicit_constraints():
    X, y = generate_regression_data(2000)
    constrained = XGB.reload_model(
        XGB.train_native(X, y, 40, rate=0.3, depth=5, **XGB.create_monotone_params(1, 0, 0, 0))
    )
    with pytest.raises(ValueError, match=r"features \[0\].*monotone_constraints"):
        refit(constrained, X, y, MAE(), learning_rate=0.3)
    free = XGB.reload_model(XGB.train_native(X, y, 40, rate=0.3, depth=5))
    fresh_and_ordered = XGB.train_native(X, X[:, 0], 10, rate=0.3, depth=5)
    for model in (free, fresh_and_ordered):
        assert compute_max_violation(XGB, refit(model, X, -y, MAE()), X, 0, 1) > 0
