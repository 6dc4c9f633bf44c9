"""Categorical, constant and sparse training data for the estimator."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from leafrefit import LeafRefitRegressor, predict, refit
from leafrefit.objectives import MAE
from tests.helpers.engines import LGB
from tests.helpers.estimators import create_fast_estimator
from tests.helpers.samples import generate_regression_data


@pytest.mark.parametrize("kind", ["intervals", "dates"])
def test_categories_that_are_not_text_are_matched_by_name(engine, kind):
    X, _ = generate_regression_data(1000)
    band = pd.cut(X[:, 0], [-9, -1, 0, 1, 9])
    if kind == "dates":
        band = band.rename_categories(pd.date_range("2024-01-01", periods=4))
    frame, y = pd.DataFrame({"band": band, "x": X[:, 1]}), 10.0 * band.codes + X[:, 1]
    model = create_fast_estimator(engine, n_estimators=40).fit(frame, y)
    part = frame[band.codes > 1]
    part = part.assign(band=part.band.cat.remove_unused_categories())
    booster, expected = engine.reload_model(model.booster_), model.predict(part)
    for each in (booster, refit(booster, part, y[band.codes > 1], MAE())):
        np.testing.assert_allclose(predict(each, part), expected, atol=1e-5)
    if engine is LGB:
        with pytest.raises(ValueError, match="categorical_feature"):
            booster.predict(part)


@pytest.mark.parametrize("constant", [7.3, 1.7e9])
def test_constant_target(engine, constant):
    X, _ = generate_regression_data()
    np.testing.assert_allclose(
        create_fast_estimator(engine).fit(X, np.full(600, constant)).predict(X), constant
    )


@pytest.mark.slow
def test_few_wide_sparse_rows_stay_sparse():
    X = sparse.random(99, 200_000, 1e-4, "csr", random_state=np.random.default_rng(0))
    model = LeafRefitRegressor(n_estimators=2, early_stopping_rounds=None, calibrate=False)
    tracemalloc.start()
    model.fit(X, np.arange(99.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 99 * 200_000 * 8
