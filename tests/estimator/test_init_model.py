"""The estimator's `init` model and `base_margin`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leafrefit import predict, refit
from leafrefit.objectives import MAE
from tests.helpers.engines import LGB
from tests.helpers.estimators import INTERVAL_LOSS, create_fast_estimator
from tests.helpers.samples import (
    Poisson,
    generate_counts,
    generate_random_walks,
    generate_regression_data,
)


@pytest.mark.parametrize("perturbation", ["none", "outliers", "gaps", "copies", "text", "sparse"])
def test_linear_init_extrapolates_growing_series(engine, perturbation):
    (X, y), rng = generate_random_walks(), np.random.default_rng(0)
    naive = INTERVAL_LOSS.metric(y[2700:], X[2700:, :1] * [0.985, 1.036])
    target = y.copy()
    if perturbation == "outliers":
        X[rng.choice(2700, 40), 0] *= 1000
        target[rng.choice(2700, 10)] *= 1000
    elif perturbation == "gaps":
        X[rng.random(len(X)) < 0.1, 0] = np.nan
    elif perturbation == "copies":
        X = np.column_stack([X, X[:, 0], X.sum(axis=1), np.ones(len(X))])
    elif perturbation == "text":
        X = pd.DataFrame(X).add_prefix("lag").assign(kind=rng.choice(list("abc"), len(X)))
    elif perturbation == "sparse":
        X = sparse.csr_matrix(X)
    model = pickle.loads(
        pickle.dumps(
            create_fast_estimator(engine, INTERVAL_LOSS, init="linear").fit(X[:2700], target[:2700])
        )
    )
    assert INTERVAL_LOSS.metric(y[2700:], model.predict(X[2700:])) < 1.3 * naive


def test_linear_init_keeps_monotone_constraints():
    X, y = generate_regression_data()
    model = create_fast_estimator(LGB, init="linear", monotone_constraints=[-1, 0, 0, 0]).fit(X, y)
    assert np.diff(model.predict(np.linspace(-3, 3, 50)[:, None] * [1, 0, 0, 0])).max() <= 0


def test_any_regressor_is_accepted_as_init(engine):
    X, y = generate_regression_data()
    init = LinearRegression()
    model = create_fast_estimator(engine, init=init).fit(X, y)
    assert model.predict([[30, 0, 0, 0]])[0] == pytest.approx(60, rel=0.1)
    assert not hasattr(init, "coef_")


def test_base_margin_is_offset(engine):
    (X, y), offset = generate_regression_data(), np.arange(600.0)
    model = create_fast_estimator(engine).fit(X, y + offset, base_margin=offset)
    assert np.abs(y + offset - model.predict(X, base_margin=offset)).mean() < 0.6
    np.testing.assert_allclose(
        engine.predict(model.booster_, X, offset), model.predict(X, base_margin=offset), atol=1e-3
    )
    with pytest.raises(ValueError, match="base_margin is needed"):
        model.predict(X)
    with pytest.raises(ValueError, match="fit had none"):
        create_fast_estimator(engine, n_estimators=2).fit(X, y).predict(X, base_margin=offset)


@pytest.mark.parametrize("init", [None, "linear"])
def test_exposure_under_log_link(engine, init):
    (X, _, rate), rng = generate_counts(), np.random.default_rng(1)
    exposure = rng.uniform(0.001, 0.02, len(X))
    y = rng.poisson(500 * rate * exposure)
    model = create_fast_estimator(engine, Poisson(), init=init).fit(
        X, y, base_margin=np.log(exposure)
    )
    assert np.median(np.abs(np.log(model.predict(X, base_margin=0) / (500 * rate)))) < 0.2


@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.parametrize("init", ["linear", LinearRegression()], ids=str)
def test_prediction_combines_init_model_and_booster(engine, init, link):
    X, y = generate_random_walks(40)
    for loss in (MAE(link=link), INTERVAL_LOSS):
        model = refit(
            create_fast_estimator(engine, loss, init=init).fit(X, y), X[::2], 1.5 * y[::2]
        )
        start, trees = model.init_.predict(X), engine.reload_model(model.booster_)
        margin = engine.predict(trees, X) if engine is not LGB else trees.predict(X, raw_score=True)
        served = start * np.exp(margin) if loss.link == "log" else start + margin
        served = np.sort(served, axis=1) if loss is INTERVAL_LOSS else served
        np.testing.assert_allclose(served.clip(0), model.predict(X), rtol=1e-4, atol=1e-3)
        if loss.link != "log":
            np.testing.assert_allclose(
                X @ model.init_.coef_.T + model.init_.intercept_, start, atol=1e-8
            )


def test_booster_outputs_are_unsorted_with_init_model(engine):
    X, y = generate_random_walks(40)
    model = create_fast_estimator(engine, INTERVAL_LOSS, init="linear").fit(X, y)
    of_trees = predict(engine.reload_model(model.booster_), X)
    assert (np.diff(of_trees) < 0).any()
    served = np.sort(model.init_.predict(X) + of_trees, axis=1).clip(0)
    np.testing.assert_allclose(served, model.predict(X), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "init",
    [
        VotingRegressor([("line", LinearRegression())]),
        TransformedTargetRegressor(LinearRegression()),
        make_pipeline(StandardScaler(), make_pipeline(StandardScaler(), LinearRegression())),
    ],
    ids=lambda init: type(init).__name__,
)
def test_init_model_receives_sample_weight(init):
    (X, y), weight = generate_regression_data(), np.tile([1, 1e-6], 300)
    model = create_fast_estimator(LGB, init=init).fit(X, y + 100 * (weight < 1), weight)
    assert abs(np.mean(model.init_.estimator_.predict(X) - y)) < 0.2


def test_init_model_tolerates_outlier_pipeline_and_duplicates():
    X, y = generate_regression_data()
    X[0, 0] = 9999
    X, y = np.vstack([X, X[1:4]]), np.append(y, y[1:4])
    for init in ("linear", make_pipeline(StandardScaler(), LinearRegression())):
        model = create_fast_estimator(LGB, init=init).fit(X, y, np.arange(603) % 2 + 1)
        assert np.abs(y - model.predict(X))[1:].mean() < 0.6


def test_zero_targets_of_large_series_are_fitted_with_init_model():
    rng = np.random.default_rng(0)
    size, closed = np.tile(np.append(np.linspace(20, 100, 24), 5000), 210), rng.random(5250) < 0.15
    X, y = np.column_stack([size, closed]), size * ~closed * rng.lognormal(0, 0.05, 5250)
    assert create_fast_estimator(LGB, init="linear").fit(X, y).predict([[5000, 1]])[0] < 500
