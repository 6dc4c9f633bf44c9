"""XGBoost's objective and constraint parameters."""

import numpy as np
import pytest

from leafrefit import refit
from leafrefit.objectives import MAE, Quantile
from tests.helpers.engines import XGB, needs_xgboost
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data(900)


def test_xgboost_pads_short_constraints():
    short, full = (
        XGB.train(X, y, MAE(), monotone_constraints=signs) for signs in ("(-1,0)", (-1, 0, 0, 0))
    )
    np.testing.assert_array_equal(XGB.predict(short, X), XGB.predict(full, X))


@needs_xgboost((3, 3))
def test_expectile_models():
    X, y = generate_regression_data()
    one, two = (
        XGB.train_native(X, y, 3, objective="reg:expectileerror", expectile_alpha=alpha)
        for alpha in (0.8, np.array([0.2, 0.8]))
    )
    same = refit(one, X, y, MAE(), decay=1, learning_rate=0.1)
    np.testing.assert_allclose(same.inplace_predict(X), one.inplace_predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="several alphas"):
        refit(two, X, y, Quantile([0.2, 0.8]), decay=1)


@pytest.mark.parametrize("settings", [{"depth": 6, "rate": 0.3}, {"depth": 2}, {"depth": 6}])
@pytest.mark.parametrize("touch", ["eval", "metric"])
def test_unrecorded_constraints_are_required_after_evaluation(settings, touch):
    X, y = generate_regression_data()
    rows = generate_regression_data(2000)
    model = XGB.reload_model(
        XGB.train_native(*rows, 40, **settings, **XGB.create_monotone_params(1, 0, 0, 0))
    )
    model.eval(XGB.create_dataset(X, y)) if touch == "eval" else model.set_param(
        "eval_metric", "mae"
    )
    with pytest.raises(ValueError, match="monotone_constraints"):
        refit(model, X, y, MAE(), learning_rate=0.1)
