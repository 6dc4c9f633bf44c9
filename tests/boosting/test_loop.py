"""What `train` does on both engines."""

import numpy as np
import pytest
from scipy import sparse

import leafrefit
from leafrefit.objectives import MAE, MAPE, Huber, Quantile
from tests.helpers.drop_in import create_regressor
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import (
    Elastic,
    Inventory,
    generate_counts,
    generate_regression_data,
    generate_table,
)

LOSSES = [
    MAE(),
    Quantile(0.9),
    Quantile([0.1, 0.5, 0.9]),
    Huber(),
    Huber(1.0),
    MAPE(1.0),
    Inventory(),
]


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("fraction", [1, 0.3])
def test_refit_on_its_own_data_changes_nothing(engine, loss, fraction):
    X, y = generate_table()
    model = engine.train(X, y, loss, 30, options={"grow_fraction": fraction})
    again = leafrefit.refit(engine.reload_model(model), X, y, loss, decay=0)
    assert type(model) is engine.module.Booster
    np.testing.assert_allclose(engine.predict(again, X), engine.predict(model, X), atol=1e-5)


@pytest.mark.parametrize("loss", [MAE(), Quantile(0.9), Huber(), Inventory()], ids=repr)
def test_training_is_equivariant_to_target_scale(engine, loss):
    (X, y), (X_test, y_test) = generate_regression_data(3000), generate_regression_data(3000, 1)
    losses = [
        loss.metric(y_test, engine.predict(engine.train(X, y * scale, loss, 60), X_test) / scale)
        for scale in (1, 1e-9, 1e9)
    ]
    print(f"largest change: {np.abs(np.divide(losses, losses[0]) - 1).max():.2%}")
    np.testing.assert_allclose(losses, losses[0], rtol=0.03)


def test_tiny_targets_give_same_model(engine):
    X, y = generate_regression_data()
    large, tiny = (engine.train(X, y * scale, Quantile(0.8), 30) for scale in (1, 2.0**-20))
    np.testing.assert_allclose(engine.predict(tiny, X) * 2**20, engine.predict(large, X), atol=1e-5)


@pytest.mark.parametrize("scale", [1, 0.1, 1e6])
def test_weighted_median_on_constant_feature(engine, scale):
    X, weight = np.ones((4, 1)), np.array([4, 3, 2, 1]) * scale
    model = engine.train(X, np.array([2.0, 3, 4, 5]), MAE(), 3, weight)
    assert engine.predict(model, X).tolist() == [3] * 4
    assert engine.count_rounds(model) == 3


@pytest.mark.parametrize("loss", [MAE(), Quantile(0.8), Huber(), Elastic()], ids=repr)
def test_weights_act_as_repeated_and_dropped_rows(engine, loss):
    rng = np.random.default_rng(0)
    X, weight = rng.integers(0, 3, (900, 2)).astype(float), rng.integers(0, 4, 900)
    y = 3 * X[:, 0] + X[:, 1] + weight + rng.normal(size=900)
    free = {"lambda": 0} if engine is XGB else {}
    weighted = engine.train(X, y, loss, 8, weight, **free)
    repeated = engine.train(X.repeat(weight, axis=0), y.repeat(weight), loss, 8, **free)
    np.testing.assert_allclose(engine.predict(weighted, X), engine.predict(repeated, X), atol=1e-5)


def test_training_is_invariant_to_row_order(engine):
    X, y = generate_regression_data(250)
    order = np.argsort(y)
    shuffled, in_order = (
        engine.train(X[rows], y[rows], Quantile(0.8), 15, min_rows=20)
        for rows in (slice(None), order)
    )
    np.testing.assert_allclose(engine.predict(shuffled, X), engine.predict(in_order, X), atol=1e-5)


def test_dominating_offset(engine):
    X, y = generate_regression_data(2000)
    model = engine.reload_model(engine.train(X, y + 1e4, MAE(), 100))
    assert np.abs(engine.predict(model, X) - 1e4 - y).mean() < 0.55


def test_huber_with_tiny_delta_acts_as_mae(engine):
    X, y = generate_regression_data(2000)
    y = 1e5 + 1.3e4 * y
    huber, mae = (
        MAE().metric(y, engine.predict(engine.train(X, y, loss, 80), X))
        for loss in (Huber(1.0), MAE())
    )
    assert huber == pytest.approx(mae, rel=0.03)


@pytest.mark.parametrize(("kind", "level"), [("capped", 0.9), ("zeros", 0.5), ("zeros", 0.1)])
def test_initial_intercept_tied_with_most_rows(engine, kind, level):
    X, y = generate_regression_data(3000, noise=0.2)
    edge = np.quantile(y, 0.8)
    y = np.minimum(y, edge) if kind == "capped" else np.maximum(y - edge, 0)
    loss = Quantile(level)
    constant = loss.metric(y, np.full(3000, leafrefit.intercept(y, loss)))
    assert loss.metric(y, engine.predict(engine.train(X, y, loss, 100), X)) < 0.6 * constant


@pytest.mark.parametrize("trainer", ["train", "train_native"])
def test_mape_is_same_in_any_unit(engine, trainer):
    X, y = generate_regression_data(3000, noise=0.3)
    y, errors = np.exp(y / 2), []
    for scale in (0.9 / y.max(), 2e4 / y.min()) if trainer == "train" else (1, 2e4):
        model = getattr(engine, trainer)(X, y * scale, loss=MAPE(), rounds=100)
        errors.append(MAPE().metric(y * scale, engine.predict(model, X)))
    assert errors[0] == pytest.approx(errors[1], rel=0.1)
    assert max(errors) < 0.3


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_degenerate_data(engine, loss):
    X, y = generate_regression_data(50)
    for rows, target in [
        (X[:1], y[:1]),
        (X, np.full(50, 7.0)),
        (np.full((50, 2), np.nan), np.zeros(50)),
    ]:
        model = engine.train(rows, target, loss, 3)
        np.testing.assert_allclose(engine.predict(model, rows), target[0], atol=1e-6)
        assert np.isfinite(engine.predict_contributions(model, rows)).all()


def test_several_levels_never_cross_and_cover(engine):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 6, (500, 1))
    y, levels = np.sin(X[:, 0]) + 0.3 * rng.normal(size=500), np.arange(1, 10) / 10
    predictions = leafrefit.predict(engine.train(X, y, Quantile(levels), 80), X)
    assert predictions.shape == (500, 9)
    assert (np.diff(predictions, axis=1) >= 0).all()
    np.testing.assert_allclose(leafrefit.coverage(y, predictions).below, levels, atol=0.04)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_targets(strategy):
    X, y = generate_regression_data(1000)
    Y = np.column_stack([y, -y])
    model = XGB.train(X, Y, MAE(), 80, multi_strategy=strategy)
    assert np.abs(XGB.predict(model, X) - Y).mean() < 0.6


def test_sampling_follows_seed(engine):
    X, y = generate_regression_data()
    sampling = {"subsample": 0.5, "colsample_bytree": 0.5} | (
        {"bagging_freq": 1} if engine is LGB else {}
    )
    first, same, other = (
        engine.predict(engine.train(X, y, MAE(), seed=s, **sampling), X) for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, same)
    assert np.abs(first - other).max() > 0.1


def test_wide_sparse_data_stays_sparse(engine):
    rng = np.random.default_rng(0)
    rows, columns = 20_000, 100_000  # 8 GB if dense
    used = np.column_stack([rng.integers(0, 2, rows), rng.integers(2, columns, rows)])
    X = sparse.csr_matrix(
        (np.ones(2 * rows), used.ravel(), np.arange(rows + 1) * 2), (rows, columns)
    )
    model = engine.train(X, 5.0 * used[:, 0], MAE(), 1, rate=1.0, depth=1, min_rows=20)
    np.testing.assert_allclose(engine.predict(model, X), 5 * used[:, 0])


def test_max_delta_step_bounds_leaves_in_units_of_y(engine):
    X, y = generate_regression_data()
    model = engine.train(X, 100 * y, MAE(), 1, rate=0.5, max_delta_step=8)
    assert np.ptp(engine.predict(model, X)) == pytest.approx(8, rel=1e-5)


@pytest.mark.parametrize(
    ("engine", "names", "loss"),
    [
        (XGB, {"objective": "reg:absoluteerror"}, MAE()),
        (
            XGB,
            {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.2, 0.7])},
            Quantile([0.2, 0.7]),
        ),
        (XGB, {"objective": "reg:quantileerror", "quantile_alpha": "0.2"}, Quantile(0.2)),
        (LGB, {"application": "mae"}, MAE()),
        (LGB, {"objective": "quantile"}, Quantile(0.9)),
        (LGB, {"loss": "huber", "alpha": 2}, Huber(2)),
        (LGB, {"objective": "mape"}, MAPE(1)),
    ],
)
def test_native_names(engine, names, loss):
    X, y = generate_regression_data()
    params = engine.create_params() | names
    given = dict(params)
    model = getattr(leafrefit, engine.name).train(params, engine.create_dataset(X, y), 20)
    assert params.keys() == given.keys()
    np.testing.assert_array_equal(
        engine.predict(model, X), engine.predict(engine.train(X, y, loss), X)
    )


@pytest.mark.parametrize(
    ("engine", "params"),
    [
        (XGB, {"booster": "dart"}),
        (XGB, {"num_parallel_tree": 3}),
        (XGB, {"process_type": "update"}),
        (XGB, {"scale_pos_weight": 2}),
        (XGB, {"num_target": 2}),
        (LGB, {"boosting": "dart"}),
        (LGB, {"linear_tree": True}),
        (LGB, {"path_smooth": 1}),
        (LGB, {"reg_sqrt": True}),
        (LGB, {"tree_learner": "data"}),
        (LGB, {"num_machines": 2}),
        (LGB, {"metric": "auc"}),
    ],
)
def test_unsupported_parameters_raise(engine, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        getattr(leafrefit, engine.name).train(
            engine.create_params(objective=MAE()) | params,
            engine.create_dataset(*generate_regression_data()),
        )


def test_invalid_rows_raise(engine):
    X, y = generate_regression_data(50)
    with pytest.raises(ValueError, match=r"NaN"):
        engine.train(X, np.where(y > 0, y, np.nan), MAE())
    with pytest.raises(ValueError, match="zero for all"):
        engine.train(X, y, MAE(), weight=np.zeros(50))
    with pytest.raises(ValueError, match="no label"):
        engine.train(X, None, MAE())
    with pytest.raises(ValueError, match="grow_fraction"):
        engine.train(X, y, MAE(), options={"grow_fraction": 0})


@pytest.mark.parametrize("method", ["exact", "approx", "auto"])
def test_other_xgboost_tree_methods(method):
    X, y = generate_regression_data()
    model = XGB.train(X, y, MAE(), 60, tree_method=method, gamma=1, options={"grow_fraction": 0.5})
    assert MAE().metric(y, XGB.predict(model, X)) < 0.6


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_margin_for_each_level(engine, fraction):
    (X, y), loss, margin = (
        generate_regression_data(),
        Quantile([0.2, 0.8]),
        np.tile([-1.0, 2.0], (600, 1)),
    )
    model = engine.train(X, y, loss, 60, margin=margin, options={"grow_fraction": fraction})
    below = leafrefit.coverage(y, engine.predict(model, X, margin)).below
    np.testing.assert_allclose(below, [0.2, 0.8], atol=0.03)
    with pytest.raises(ValueError, match=r"2 output.*1 level"):
        leafrefit.refit(model, X, y, Quantile(0.9))


def test_dataset_whose_array_was_reused():
    X, y = generate_regression_data()
    data, params = LGB.create_dataset(X, y), LGB.create_params(objective=MAE())
    first, second = (leafrefit.lightgbm.train(params, data, 3) for _ in range(2))
    np.testing.assert_array_equal(first.predict(X), second.predict(X))
    X[:] = 0
    with pytest.raises(ValueError, match="changed"):
        leafrefit.lightgbm.train(params, data, 3)


@pytest.mark.parametrize("loss", [MAE(), Huber(), Quantile([0.2, 0.8]), Inventory()], ids=repr)
def test_many_weighted_rows_learn_as_well_as_few(engine, loss):
    (X_test, y_test), scores = generate_regression_data(5000, 1), []
    for rows in (3000, 25_000):
        weight, options = np.arange(rows) % 7, {"grow_fraction": 0.5}
        model = engine.train(
            *generate_regression_data(rows), loss, 50, weight, options=options, rate=0.2
        )
        scores.append(loss.metric(y_test, engine.predict(model, X_test)))
    assert scores[1] < scores[0]


def test_low_quantiles_of_counts_are_rarely_negative(engine):
    (X, y, _), (X_test, _, _) = generate_counts(), generate_counts(5000, 1)
    model = engine.train(X, y, Quantile(0.1), 100, depth=5, min_rows=20)
    assert np.mean(engine.predict(model, X_test) < -1e-6) < 0.1


def test_multiple_targets_with_skewed_feature_and_missing_values():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((3000, 2)) < 0.2, np.nan, rng.lognormal(0, 2, (3000, 2)))
    targets = np.nan_to_num(np.log(values), nan=5) + rng.normal(size=(3000, 2)) / 10
    model = create_regressor(XGB, max_depth=6).fit(
        values, targets, eval_set=[(values, targets)], verbose=False
    )
    logged = model.evals_result()["validation_0"]["mae"][-1]
    assert logged == pytest.approx(MAE().metric(targets, model.predict(values)), rel=1e-5)
