"""Reading LightGBM's model format."""

import lightgbm
import pytest

from leafrefit import refit
from leafrefit.objectives import MAE
from tests.helpers.engines import LGB
from tests.helpers.samples import generate_regression_data

X, y = generate_regression_data()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("version=v", "version=v9"),
        ("\nshrinkage", "\nscale=2\nshrinkage"),
        ("\nthreshold", "\ncut"),
    ],
)
def test_unknown_lightgbm_format_raises(monkeypatch, old, new):
    model = LGB.train_native(X, y, 2)
    text = LGB.serialize_model(model).replace(old, new)
    monkeypatch.setattr(lightgbm.Booster, "model_to_string", lambda *_, **__: text)
    with pytest.raises(ValueError, match="unrecognised model layout"):
        refit(model, X, y, MAE())
