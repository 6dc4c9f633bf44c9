import pickle

import numpy as np
import pytest
from scipy import sparse

from leafrefit import calibrate, coverage, predict, refit
from leafrefit.objectives import MAE, MAPE, Huber, Quantile
from tests.helpers.engines import LGB, XGB
from tests.helpers.reference import compute_reference_predictions
from tests.helpers.samples import Elastic, Inventory, generate_regression_data, generate_table

LOSSES = [MAE(), Quantile(0.1), Quantile(0.75), Huber(0.4), MAPE(0.5), Inventory(), Elastic()]
X, y = generate_regression_data(1500)


@pytest.mark.parametrize("seed", range(21))
def test_random_models_match_reference(engine, seed):
    rng = np.random.default_rng(seed)
    loss, rows = LOSSES[seed % len(LOSSES)], int(rng.integers(30, 300))
    X, y = (generate_regression_data, generate_table)[rng.integers(2)](rows, seed)
    if isinstance(X, np.ndarray) and rng.random() < 0.5:
        X = sparse.csr_matrix(X * (X > -0.3))
    y = np.round(y) if rng.random() < 0.3 else y
    weight = rng.integers(1, 5, rows).astype(float) if rng.random() < 0.5 else None
    margin = rng.integers(-2, 3, rows).astype(float) if rng.random() < 0.3 else None
    rate = float(rng.choice([0.05, 0.3, 1.0]))
    params = {"rate": rate, "depth": int(rng.integers(1, 6)), "weight": weight, "margin": margin}
    stock = engine.train_native(X, y, 5, **params)
    refitted = refit(stock, X, y, loss, sample_weight=weight, base_margin=margin, decay=0)
    for model in (refitted, engine.train(X, y, loss, 5, **params)):
        expected = compute_reference_predictions(
            engine.predict_leaves(model, X), y, loss, rate, weight, margin
        )
        np.testing.assert_allclose(engine.predict(model, X, margin), expected, atol=2e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_no_other_leaf_value_has_lower_loss(engine, loss):
    X, y = generate_regression_data(200)
    weight = np.random.default_rng(0).random(200)
    model = refit(engine.train_native(X, y, 3, rate=1.0), X, y, loss, sample_weight=weight, decay=0)
    prediction, last = engine.predict(model, X), engine.predict_leaves(model, X)[:, -1]
    for rows in (last == leaf for leaf in np.unique(last)):
        shifts = np.concatenate([[0], (y - prediction)[rows], np.linspace(-1, 1, 41)])
        totals = [np.sum(weight[rows] * loss.value(y[rows], prediction[rows] + s)) for s in shifts]
        assert totals[0] <= min(totals) + 1e-4


def test_inputs_are_not_modified_and_shap_values_sum_to_prediction(engine):
    X, y = generate_table()
    model, copies = engine.train_native(X, y), (X.copy(), y.copy())
    before = engine.serialize_model(model)
    refitted = refit(model, X, y, Quantile(0.9))
    assert engine.serialize_model(model) == before
    assert X.equals(copies[0])
    assert (y == copies[1]).all()
    assert type(refitted) is type(model)
    total = engine.predict_contributions(refitted, X).sum(axis=1)
    np.testing.assert_allclose(total, engine.predict(refitted, X), atol=1e-4)


def test_decay_is_fraction_of_old_value_kept(engine):
    X, y = generate_regression_data()
    model = engine.train_native(X, y, 1, rate=1.0)
    old, new = (engine.predict(refit(model, X, 2 * y + 5, MAE(), decay=d), X) for d in (1, 0))
    np.testing.assert_allclose(old, engine.predict(model, X), atol=1e-6)
    margin = np.zeros(600)
    old, new, mixed = (
        engine.predict(refit(model, X, 2 * y + 5, MAE(), decay=d, base_margin=margin), X, margin)
        for d in (1, 0, 0.25)
    )
    np.testing.assert_allclose(mixed, 0.25 * old + 0.75 * new, atol=1e-5)


def test_auto_decay_is_exact_with_enough_rows(engine):
    X, y = generate_regression_data(4000)
    model = engine.train_native(X, y, min_rows=200)
    auto, exact = (
        engine.predict(refit(model, X, y, Quantile(0.8), decay=d), X) for d in ("auto", 0)
    )
    np.testing.assert_array_equal(auto, exact)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_auto_decay_preserves_loss_on_few_rows(engine, level):
    loss, (X_test, y_test) = Quantile(level), generate_regression_data(5000, 99)
    model = engine.train(*generate_regression_data(5000), loss, 100, depth=6, min_rows=20)
    before = loss.metric(y_test, engine.predict(model, X_test))
    after = [refit(model, *generate_regression_data(150, seed), loss) for seed in range(1, 6)]
    assert np.mean([loss.metric(y_test, engine.predict(m, X_test)) for m in after]) < 1.05 * before
    assert engine.count_rounds(after[0]) == 100


@pytest.mark.parametrize("decay", ["auto", 0])
def test_target_shift_shifts_every_prediction(engine, decay):
    X, y = generate_regression_data(3000)
    model = engine.train_native(X, y, 50, depth=5)
    shifted, unshifted = (
        engine.predict(refit(model, X[:50], y[:50] + shift, MAE(), decay=decay), X)
        for shift in (1000, 0)
    )
    np.testing.assert_allclose(shifted - unshifted, 1000, rtol=0, atol=0.1 if decay else 1e-3)
    # With decay=0 the leaves are estimated from 50 rows, which adds their sampling error.
    change = shifted - engine.predict(model, X)
    np.testing.assert_allclose(change, 1000, rtol=0, atol=0.1 if decay else 2)


@pytest.mark.parametrize(
    ("rows", "decay", "error"), [(3000, 0, 1e-5), (3000, "auto", 1e-5), (150, "auto", 0.3)]
)
def test_change_of_units_scales_model(engine, rows, decay, error):
    X, y = generate_regression_data(3000)
    model = engine.train(X, y, Quantile(0.7), 60, min_rows=60)
    scaled = refit(model, X[:rows], 1000 * y[:rows], Quantile(0.7), decay=decay)
    assert np.abs(engine.predict(scaled, X) / 1000 - engine.predict(model, X)).mean() < error


def test_regressors_keep_their_type_trees_and_best_iteration(engine):
    (X, y), held_out = generate_regression_data(), [generate_regression_data(100, 1)]
    if engine is XGB:
        model = engine.Regressor(objective=MAE(), early_stopping_rounds=3, n_estimators=300)
        model.fit(X, y, eval_set=held_out, verbose=False)
    else:
        model = engine.Regressor(
            objective=MAE(), early_stopping_round=3, n_estimators=300, verbose=-1
        )
        model.fit(X, y, eval_set=held_out)
    before = model.predict(X)
    refitted = refit(model, X, y, Quantile(0.9))
    boosters = [m.get_booster() if engine is XGB else m.booster_ for m in (model, refitted)]
    assert type(refitted) is type(model)
    assert boosters[0].best_iteration == boosters[1].best_iteration < 299
    assert engine.count_rounds(boosters[0]) == engine.count_rounds(boosters[1])
    assert model.objective == MAE()
    np.testing.assert_array_equal(model.predict(X), before)
    assert 0.85 < np.mean(y <= refitted.predict(X)) < 0.95
    assert b"leafrefit.objectives" not in pickle.dumps(refitted)
    again = refitted.set_params(n_estimators=40, learning_rate=0.3).fit(X, y, eval_set=held_out)
    assert np.mean(y <= again.predict(X)) > 0.8


def test_trees_past_best_iteration_are_refitted():
    X, y = generate_regression_data()
    model = LGB.train_native(X, y, 10)
    model.best_iteration = 4
    refitted = refit(model, X, y, MAE(), decay=0)
    expected = compute_reference_predictions(
        model.predict(X, pred_leaf=True, num_iteration=-1), y, MAE(), 0.1
    )
    assert refitted.best_iteration == 4
    np.testing.assert_allclose(refitted.predict(X, num_iteration=-1), expected)


def test_several_levels_from_one_output(engine):
    X, y = generate_table()
    model = engine.train_native(X, y)
    several = refit(model, X, y, Quantile([0.1, 0.5, 0.9]))
    singles = [engine.predict(refit(model, X, y, Quantile(a)), X) for a in (0.1, 0.5, 0.9)]
    np.testing.assert_allclose(engine.predict(several, X), np.column_stack(singles), atol=1e-4)
    again = refit(engine.reload_model(several), X, y, Quantile([0.1, 0.5, 0.9]))
    np.testing.assert_allclose(engine.predict(again, X), engine.predict(several, X), atol=1e-4)
    with pytest.raises(ValueError, match="2 levels"):
        refit(several, X, y, Quantile([0.1, 0.9]))


@pytest.mark.parametrize(
    "strategy",
    ["one_output_per_tree", "multi_output_tree"],
)
def test_multi_target_models(strategy):
    X, y = generate_regression_data()
    Y = np.column_stack([y, 10 - 3 * y + X[:, 2]])
    model = XGB.train_native(X, Y, 6, multi_strategy=strategy)
    predictions, leaves = (
        XGB.predict(refit(model, X, Y, MAE(), decay=0), X),
        XGB.predict_leaves(model, X),
    )
    for k in range(2):
        own = leaves if strategy == "multi_output_tree" else leaves[:, k::2]
        np.testing.assert_allclose(
            predictions[:, k], compute_reference_predictions(own, Y[:, k], MAE(), 0.1), atol=1e-4
        )


@pytest.mark.parametrize(
    ("engine", "params", "message"),
    [
        (XGB, {"objective": "binary:logistic"}, "classifiers"),
        (XGB, {"objective": "reg:logistic"}, "link"),
        (XGB, {"booster": "gblinear"}, "linear"),
        (XGB, {"booster": "dart", "rate_drop": 0.5}, "DART"),
        (XGB, {"num_parallel_tree": 2}, "forests"),
        (LGB, {"objective": "binary"}, "classifiers"),
        (LGB, {"objective": "cross_entropy"}, "link"),
        (LGB, {"reg_sqrt": True}, "reg_sqrt"),
        (LGB, {"linear_tree": True}, "linear"),
        (LGB, {"boosting": "dart"}, "DART"),
        (LGB, {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5}, "forests"),
    ],
)
def test_unsupported_models_raise(engine, params, message):
    X, y = generate_regression_data(100)
    with pytest.raises(ValueError, match=message):
        refit(engine.train_native(X, 1.0 * (y > 0), 2, **params), X, y, MAE())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.r_[np.nan, np.ones(99)]}, "NaN or infinite"),
        ({"y": np.r_[np.inf, np.ones(99)]}, "NaN or infinite"),
        ({"y": np.full(100, 1e39)}, "float32"),
        ({"y": np.ones(99)}, "99 rows"),
        ({"y": np.ones((100, 2))}, "2 columns"),
        ({"y": ["a"] * 100}, "real numbers"),
        ({"X": np.ones((100, 3))}, "3 features"),
        ({"X": np.ones(100)}, "shaped"),
        ({"X": np.ones((0, 4)), "y": []}, "no rows"),
        ({"sample_weight": -np.ones(100)}, "negative"),
        ({"sample_weight": np.zeros(100)}, "zero"),
        ({"sample_weight": np.ones(5)}, "5 rows"),
        ({"base_margin": np.ones(5)}, "5 rows"),
        ({"decay": 2}, "decay"),
        ({"decay": "none"}, "decay"),
        ({"learning_rate": [0.1]}, "one per round"),
        ({"learning_rate": -1}, "positive"),
        ({"monotone_constraints": [1]}, "4 features"),
        ({"monotone_constraints": {"size": 1}}, "unknown"),
    ],
)
def test_invalid_input_raises(engine, change, message):
    X, y = generate_regression_data(100)
    with pytest.raises(ValueError, match=message):
        refit(engine.train_native(X, y, 2), **{"X": X, "y": y, "loss": MAE()} | change)


def test_wrong_types_raise():
    X, y = generate_regression_data(100)
    with pytest.raises(TypeError, match="XGBoost or LightGBM"):
        refit("model.json", X, y, MAE())
    with pytest.raises(TypeError, match="Loss instance"):
        refit(XGB.train_native(X, y, 1), X, y, MAE)


def test_one_call_turns_point_model_into_interval(engine):
    interval_loss, (X_test, y_test) = (
        calibrate(
            engine.train_native(X, y, 60), *generate_regression_data(999, 1), Quantile([0.05, 0.95])
        ),
        generate_regression_data(9000, 2),
    )
    np.testing.assert_allclose(
        coverage(y_test, predict(interval_loss, X_test)).below, [0.05, 0.95], atol=0.02
    )
