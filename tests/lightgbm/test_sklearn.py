"""`leafrefit.lightgbm.LGBMRegressor`."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest

import leafrefit
from leafrefit.objectives import MAE, Quantile
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import LGB
from tests.helpers.samples import generate_regression_data, generate_table

X, y = generate_regression_data(600)


def test_lightgbm_class_predicts_on_polars_categories():
    frame, target = generate_table(names=list("abcde"))
    polar = pl.from_pandas(frame).cast({"region": pl.String}).cast({"region": pl.Categorical})
    expected = create_regressor(LGB).fit(frame, target).predict(frame)
    np.testing.assert_array_equal(create_regressor(LGB).fit(polar, target).predict(polar), expected)


@pytest.mark.parametrize("loss", [MAE(), Quantile([0.2, 0.9])], ids=repr)
def test_lightgbm_fit_equals_train_with_categories_scores_and_previous_model(loss, tmp_path):
    frame = pl.DataFrame({"x": X[:, 0], "group": np.where(X[:, 1] > X[:, 1].mean(), "b", "a")})
    frame = frame.with_columns(pl.col("group").cast(pl.Categorical))
    target, params = y + 1e6, {"objective": loss, "verbose": -1}  # float32 would round it.
    init_score = np.full(600, 1e6)
    model = leafrefit.lightgbm.LGBMRegressor(n_estimators=4, **params)
    evaluation = {"eval_X": frame[::-1], "eval_y": target[::-1]}
    model.fit(frame, target, init_score=init_score, eval_init_score=[init_score], **evaluation)
    dataset = lightgbm.Dataset(frame, target, init_score=init_score)
    expected = leafrefit.lightgbm.train(params, dataset, 4)
    np.testing.assert_array_equal(model.predict(frame), leafrefit.predict(expected, frame))

    model.fit(frame, target).booster_.save_model(tmp_path / "first.txt")
    model.fit(frame, target, init_model=tmp_path / "first.txt", **evaluation)
    expected = leafrefit.lightgbm.train(params, lightgbm.Dataset(frame, target), 8)
    np.testing.assert_allclose(
        model.predict(frame) - 1e6, leafrefit.predict(expected, frame) - 1e6, atol=1e-6
    )


@pytest.mark.parametrize("name", ["y", "sample_weight", "init_score"])
def test_lightgbm_fit_rejects_nan(name):
    arguments = {"y": y} | {name: np.where(np.arange(600) == 3, np.nan, 1.0)}
    with pytest.raises(ValueError, match=r"(?i)nan|finite"):
        create_regressor(LGB).fit(pd.DataFrame(X), **arguments)


def test_lightgbm_regressor_learns_tiny_targets():
    X, y = generate_regression_data()
    model = lightgbm.LGBMRegressor(objective=MAE(), verbose=-1).fit(X, y * 1e-4)
    assert np.abs(model.predict(X) * 1e4 - y).mean() < 0.5
