"""Init scores and categories of a LightGBM Dataset."""

import numpy as np
import polars as pl
import pytest

from leafrefit import predict
from leafrefit.objectives import MAE
from tests.helpers.engines import LGB
from tests.helpers.samples import generate_regression_data, generate_table

X, y = generate_regression_data()


def test_init_model_replaces_init_score():
    first = LGB.train(X, y, MAE(), 5)
    plain, scored = (
        LGB.train(X, y, MAE(), 5, margin=margin, options={"init_model": first})
        for margin in (None, np.full(600, 50.0))
    )
    np.testing.assert_array_equal(plain.predict(X), scored.predict(X))


@pytest.mark.parametrize("kind", [pl.Categorical, pl.String])
def test_polars_categories_in_dataset(kind):
    frame, target = generate_table(names=list("abcde"))
    polar = pl.from_pandas(frame).cast({"region": pl.String}).cast({"region": kind})
    options = {"valid_sets": [LGB.create_dataset(polar.reverse()[:99], target[::-1][:99])]}
    model = LGB.train(polar, target, MAE(), 9, options=options)
    expected = LGB.train(frame, target, MAE(), 9).predict(frame)
    np.testing.assert_array_equal(predict(model, polar), expected)
    assert model.best_score["valid_0"]["l1"] == pytest.approx(abs(expected - target)[-99:].mean())
