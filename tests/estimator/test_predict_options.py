"""`leafrefit.predict` and `refit` on an estimator, with the engines' options."""

import numpy as np
import pandas as pd
import pytest

import leafrefit

TABLE = pd.DataFrame({"x": 1.0 + np.arange(200), "kind": ["a", "b"] * 100})
Y = TABLE.x + 100 * (TABLE.kind == "a")


@pytest.fixture
def model(engine):
    params = {"engine": engine.name, "n_estimators": 5, "early_stopping_rounds": None}
    return leafrefit.LeafRefitRegressor(**params).fit(TABLE, Y)


def test_engine_option_raises(model):
    with pytest.raises(ValueError, match=r"pred_contrib.*booster_"):
        leafrefit.predict(model, TABLE, pred_contrib=True)


def test_missing_does_not_match_category_codes(model):
    refitted = leafrefit.refit(model, TABLE, 2 * Y, decay=0, missing=0)
    expected = leafrefit.refit(model, TABLE, 2 * Y, decay=0)
    np.testing.assert_array_equal(refitted.predict(TABLE), expected.predict(TABLE))
