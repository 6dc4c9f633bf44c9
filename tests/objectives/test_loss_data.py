"""Columns that reach a loss, and the two losses that are built on sides: against brute force."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.stats import expectile

import leafrefit
from leafrefit import calibrate, intercept, refit
from leafrefit.objectives import Expectile, Loss, Newsvendor, Quantile
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import UserNewsvendor, generate_costs, generate_regression_data

X, y = generate_regression_data(300)
y = y + 20
COSTS = generate_costs(300)
WEIGHT = np.random.default_rng(1).integers(0, 4, 300).astype(float)


@pytest.mark.parametrize("loss", [Newsvendor, UserNewsvendor])
@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.parametrize("fraction", [1, 0.4])
def test_no_other_leaf_value_costs_less(engine, loss, link, fraction):
    loss, options = loss(link=link), {"loss_data": COSTS, "grow_fraction": fraction}
    trained = engine.train(X, y, loss, 3, WEIGHT, options=options, rate=1.0)
    source = engine.train_native(X, y, 3, rate=1.0)
    for model in (
        trained,
        refit(source, X, y, loss, sample_weight=WEIGHT, loss_data=COSTS, decay=0),
    ):
        prediction, last = (
            leafrefit.predict(model, X).astype(float),
            engine.predict_leaves(model, X)[:, -1],
        )
        for rows in (last == leaf for leaf in np.unique(last)):
            at, own = prediction[rows], {name: COSTS[name].to_numpy()[rows] for name in COSTS}
            # The best value puts some row's prediction on its target.
            moved = (
                at + (y[rows] - at)[:, None] if link == "identity" else at * (y[rows] / at)[:, None]
            )
            totals = [np.sum(WEIGHT[rows] * loss.value(y[rows], p, **own)) for p in [at, *moved]]
            assert totals[0] <= min(totals) + 1e-3


def test_constant_costs_give_quantile(engine):
    even, model = {"under": np.full(300, 9), "over": 1}, engine.train_native(X, y)
    costed, level = (
        refit(model, X, y, Newsvendor(), loss_data=even),
        refit(model, X, y, Quantile(0.9)),
    )
    np.testing.assert_allclose(engine.predict(costed, X), engine.predict(level, X), atol=1e-5)


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t.set_axis(t.index[::-1]),
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.to_records,
        lambda t: t.to_dict("list"),
    ],
)
def test_any_table_pairs_by_position(form):
    best = min(y, key=lambda at: Newsvendor().value(y, at, **COSTS).sum())
    assert intercept(y, Newsvendor(), loss_data=form(COSTS)) == best
    cost = Newsvendor().metric(y, np.full(300, best), loss_data=form(COSTS))
    assert cost == pytest.approx(Newsvendor().value(y, best, **COSTS).mean())


def test_calibration_minimises_cost(engine):
    moved = engine.predict(
        calibrate(engine.train_native(X, y), X, y + 4, Newsvendor(), loss_data=COSTS), X
    )
    assert intercept(y + 4 - moved, Newsvendor(), loss_data=COSTS) == pytest.approx(0, abs=1e-4)


def test_evaluation_sets_have_their_own_columns(engine):
    data, valid, other, history = (
        engine.create_dataset(X, y),
        engine.create_dataset(X[:99], y[:99]),
        generate_costs(99, 5),
        {},
    )
    params, train = (
        engine.create_params(objective=Newsvendor()),
        getattr(leafrefit, engine.name).train,
    )
    options = {"evals": [(valid, "v")], "evals_result": history, "verbose_eval": False}
    options = options if engine is XGB else {"valid_sets": [valid]}
    model = train(params, data, 4, loss_data={data: COSTS, valid: other}, **options)
    logged = history["v"]["cost"][-1] if engine is XGB else model.best_score["valid_0"]["cost"]
    expected = Newsvendor().value(y[:99], engine.predict(model, X[:99]), **other).mean()
    assert logged == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="evaluation set lacks"):
        train(params, data, 4, loss_data=COSTS, **options)


@pytest.mark.parametrize(
    ("loss_data", "message"),
    [
        (None, "'under' of loss_data, which is missing"),
        (COSTS[["under"]], "'over' of loss_data, which is missing"),
        (COSTS[:7], "'under' of loss_data has 7 rows"),
        (COSTS.assign(over=np.nan), "'over' of loss_data contains NaN"),
        (COSTS.assign(over=-1), "'over' of loss_data must be"),
        (COSTS * 0, "zero for all rows"),
    ],
)
def test_invalid_columns_raise(loss_data, message):
    with pytest.raises(ValueError, match=message):
        LGB.train(X, y, Newsvendor(), options={"loss_data": loss_data})


@pytest.mark.parametrize("use", [lambda price, y: price, lambda price, y: price[: len(y)]])
def test_loss_with_row_array_raises_and_mentions_loss_data(engine, use):
    class Holding(Loss):
        price, value = COSTS["under"].to_numpy(), None

        def gradient(self, y, prediction):
            return use(self.price, y) * (prediction - y)

    with pytest.raises(ValueError, match="loss_data"):
        engine.train(X, y, Holding())


@pytest.mark.parametrize("alpha", [0.01, 0.5, 0.9])
def test_expectile_leaves_match_scipy(engine, alpha):
    model = engine.train(X, y, Expectile(alpha), 1, WEIGHT + 1, rate=1.0)
    prediction = engine.predict(model, X)
    for value in np.unique(prediction):
        rows = prediction == value
        assert value == pytest.approx(expectile(y[rows], alpha, weights=WEIGHT[rows] + 1), abs=1e-5)


def test_users_linear_cost_gives_built_in_model(engine):
    X, y = generate_regression_data()
    options = {"loss_data": generate_costs(len(y))}
    own, built_in = (
        engine.train(X, y, loss, options=options) for loss in (UserNewsvendor(), Newsvendor())
    )
    np.testing.assert_array_equal(engine.predict(own, X), engine.predict(built_in, X))
