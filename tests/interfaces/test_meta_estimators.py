"""Models inside a Pipeline or a parameter search."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leafrefit import calibrate, predict, refit
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data(1500)


@pytest.mark.parametrize("update", [refit, calibrate])
@pytest.mark.parametrize("is_searched", [False, True])
def test_pipeline_or_search(engine, update, is_searched):
    model = make_pipeline(StandardScaler(), engine.Regressor(n_estimators=30, verbosity=0))
    model = (
        GridSearchCV(model, {"standardscaler__with_mean": [True]}, cv=2) if is_searched else model
    )
    before, (X_new, y_new) = model.fit(50 * X, y).predict(50 * X), generate_regression_data(400, 1)
    moved = update(model, 50 * X_new, y_new + 7)
    assert type(moved) is type(model)
    assert np.mean(predict(moved, 50 * X) - before) == pytest.approx(7, abs=0.2)
    moved.fit(X, y)
    np.testing.assert_array_equal(model.predict(50 * X), before)
