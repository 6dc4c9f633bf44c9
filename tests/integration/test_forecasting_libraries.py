"""Fits one model through each forecasting library. .ci/run installs their current releases."""

import numpy as np
import pandas as pd
import pytest

from leafrefit import LeafRefitRegressor

DATES = pd.date_range("2020-01-01", periods=427)
SIGNAL = 50 + 10 * np.sin(2 * np.pi * np.arange(427) / 7)
HISTORY = pd.Series(SIGNAL + np.random.default_rng(0).normal(size=427), DATES)[:-7]


def test_mlforecast_predicts_weekly_pattern(engine):
    mlforecast = pytest.importorskip("mlforecast")
    models = {"forecast": LeafRefitRegressor(engine=engine.name, random_state=0)}
    forecaster = mlforecast.MLForecast(models, freq="D", lags=[1, 2, 7])
    forecaster.fit(pd.DataFrame({"unique_id": "a", "ds": HISTORY.index, "y": HISTORY.to_numpy()}))
    np.testing.assert_allclose(forecaster.predict(7)["forecast"], SIGNAL[-7:], atol=2)


def test_skforecast_predicts_weekly_pattern(engine):
    recursive = pytest.importorskip("skforecast.recursive")
    model = LeafRefitRegressor(engine=engine.name, random_state=0)
    forecaster = recursive.ForecasterRecursive(model, lags=7)
    forecaster.fit(HISTORY)
    np.testing.assert_allclose(forecaster.predict(7), SIGNAL[-7:], atol=2)
