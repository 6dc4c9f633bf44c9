"""Stored margins of tiny targets under the log link."""

import numpy as np
import pytest

from leafrefit import refit
from leafrefit.objectives import Tweedie
from tests.helpers.engines import XGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()
POSITIVE_TARGET = np.exp(y / 4)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_refit_under_log_link_scales_with_tiny_targets(power):
    model = XGB.train_native(X, POSITIVE_TARGET, 5, objective="count:poisson")
    unscaled = refit(model, X, POSITIVE_TARGET, Tweedie(power), decay=0)
    scaled = refit(model, X, 1e-9 * POSITIVE_TARGET, Tweedie(power), decay=0)
    expected = XGB.predict(unscaled, X) + np.log(1e-9)
    np.testing.assert_allclose(XGB.predict(XGB.reload_model(scaled), X), expected, atol=2e-5)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_train_under_log_link_scales_with_tiny_targets(power):
    scale = 2.0**-30
    unscaled = XGB.train(X, POSITIVE_TARGET, Tweedie(power), 3)
    scaled = XGB.train(X, scale * POSITIVE_TARGET, Tweedie(power), 3)
    expected = XGB.predict(unscaled, X) + np.log(scale)
    np.testing.assert_allclose(XGB.predict(XGB.reload_model(scaled), X), expected, atol=2e-5)
