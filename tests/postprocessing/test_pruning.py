import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leafrefit
from leafrefit import calibrate, coverage, predict, prune_trees, refit
from leafrefit.objectives import MAE, Quantile, SquaredError, Tweedie
from leafrefit.postprocessing.pruning import prune_trees as pruning_module
from leafrefit.postprocessing.pruning.training_rows import _sample_rows
from tests.helpers.engines import LGB, XGB, needs_xgboost
from tests.helpers.estimators import create_fast_estimator
from tests.helpers.samples import generate_regression_data, generate_table

X, y = generate_regression_data(2000)
X_TEST, Y_TEST = generate_regression_data(4000, seed=1)
LEVELS = Quantile([0.1, 0.5, 0.9])


def train_model(engine, loss=None, X=X, y=y, **params):
    return engine.train(X, y, loss or MAE(), 300, rate=0.05, depth=4, min_rows=15, **params)


def compute_loss_ratio(loss, pruned, model, X=X_TEST, y=Y_TEST):
    return loss.metric(y, predict(pruned, X)) / loss.metric(y, predict(model, X))


def test_tenth_of_trees_keeps_test_loss_and_leaves_inputs_unchanged(engine):
    model = train_model(engine)
    stored_model, stored_X = engine.serialize_model(model), X.copy()
    pruned = engine.reload_model(prune_trees(model, X, n_estimators=30))
    assert engine.count_rounds(pruned) == 30
    assert compute_loss_ratio(MAE(), pruned, model) < 1.02
    assert engine.serialize_model(model) == stored_model
    np.testing.assert_array_equal(X, stored_X)

    original_leaves = {leaves.tobytes() for leaves in engine.predict_leaves(model, X).T}
    assert {leaves.tobytes() for leaves in engine.predict_leaves(pruned, X).T} <= original_leaves
    contributions = engine.predict_contributions(pruned, X[:50])
    np.testing.assert_allclose(contributions.sum(axis=1), predict(pruned, X[:50]), atol=1e-4)


def test_additive_model_of_stumps_is_reproduced_by_one_stump_per_feature(engine):
    features = np.random.default_rng(0).integers(0, 2, (4000, 5)).astype(float)
    model = engine.train_native(features, features @ [1, -2, 3, -4, 5], 200, depth=1)
    pruned = prune_trees(model, features, 5)
    np.testing.assert_allclose(predict(pruned, features), predict(model, features), atol=0.01)


def test_result_depends_on_random_state_but_not_on_n_jobs(engine):
    model = train_model(engine)
    first, second, third = (
        predict(prune_trees(model, X, 120, n_jobs=n_jobs, random_state=seed), X)
        for n_jobs, seed in ((1, 1), (2, 1), (1, 2))
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, third)


def test_zero_weights_drop_rows_and_large_weights_improve_their_fit(engine):
    model = train_model(engine)
    is_kept = np.arange(len(X)) % 4 > 0
    weighted = prune_trees(model, X, 10, sample_weight=7.0 * is_kept)
    np.testing.assert_array_equal(
        predict(weighted, X), predict(prune_trees(model, X[is_kept], 10), X)
    )
    is_important = X[:, 0] > 1
    errors = [
        np.abs(predict(prune_trees(model, X, 10, sample_weight=weight), X) - predict(model, X))
        for weight in (1 + 100 * is_important, None)
    ]
    assert errors[0][is_important].mean() < 0.8 * errors[1][is_important].mean()


@pytest.mark.parametrize("loss", [MAE(), LEVELS], ids=repr)
def test_eval_set_gives_smallest_model_within_loss_increase(engine, loss):
    model = train_model(engine, loss)
    pruned = prune_trees(model, X, eval_set=(X_TEST, Y_TEST), max_loss_increase=0.03)
    round_count = engine.count_rounds(pruned)
    assert round_count < 40
    assert compute_loss_ratio(loss, pruned, model) <= 1.03
    assert compute_loss_ratio(loss, prune_trees(model, X, round_count - 1), model) > 1.03
    np.testing.assert_array_equal(
        predict(pruned, X), predict(prune_trees(model, X, round_count), X)
    )


def test_eval_set_keeps_all_trees_if_none_can_be_dropped(engine):
    model = engine.train_native(X, y, 3, rate=1.0)
    pruned = prune_trees(model, X, eval_set=(X, y), max_loss_increase=0)
    np.testing.assert_allclose(predict(pruned, X), predict(model, X), atol=1e-5)


def test_each_level_keeps_its_coverage(engine):
    model = train_model(engine, LEVELS)
    pruned = prune_trees(model, X, 30)
    before, after = (coverage(Y_TEST, predict(each, X_TEST)).below for each in (model, pruned))
    np.testing.assert_allclose(after, before, atol=0.02)
    assert compute_loss_ratio(LEVELS, pruned, model) < 1.02


@needs_xgboost((3, 0))
def test_vector_leaves_are_pruned_per_target():
    targets = np.column_stack([y, X[:, 3] ** 2])
    model = XGB.train_native(X, targets, 100, multi_strategy="multi_output_tree")
    differences = predict(prune_trees(model, X, 25), X_TEST) - predict(model, X_TEST)
    assert (differences.std(axis=0) < 0.1 * targets.std(axis=0)).all()


def test_small_series_keep_their_loss(engine):
    rng = np.random.default_rng(0)
    means = np.exp(rng.normal(3, 1.5, 80))[np.arange(12_000) % 80]
    weekday = rng.integers(0, 7, len(means))
    lag, target = means * rng.lognormal(0, 0.2, (2, len(means)))
    features, target = np.column_stack([lag, weekday]), target * (1 + 0.05 * weekday)
    model = train_model(engine, MAE(), features[:6000], target[:6000])
    pruned = prune_trees(model, features[:6000], 30)
    small = 6000 + np.flatnonzero(means[6000:] <= np.quantile(means, 0.25))
    assert compute_loss_ratio(MAE(), pruned, model, features[small], target[small]) < 1.05


def test_log_link_with_exposure(engine):
    rng = np.random.default_rng(0)
    margin = rng.normal(0, 1, len(X))
    counts = rng.poisson(np.exp(margin + 1 + np.sin(X[:, 0]) + 0.3 * X[:, 1]))
    model = train_model(engine, Tweedie(1), X[:1500], counts[:1500], margin=margin[:1500])
    eval_set = {"X": X[1500:], "y": counts[1500:], "base_margin": margin[1500:]}
    pruned = prune_trees(model, X[:1500], eval_set=eval_set, base_margin=margin[:1500])
    loss, pruned_loss = (
        Tweedie(1).metric(counts[1500:], predict(each, X[1500:], base_margin=margin[1500:]))
        for each in (model, pruned)
    )
    assert pruned_loss <= 1.01 * loss
    assert engine.count_rounds(pruned) < 30
    with pytest.raises(ValueError, match="eval_set needs a base margin"):
        prune_trees(model, X[:1500], eval_set=(X[1500:], counts[1500:]), base_margin=margin[:1500])


def test_monotone_constraints_hold_exactly(engine):
    target = y + 2 * X[:, 1] - X[:, 2]
    model = train_model(engine, y=target, **engine.create_monotone_params(0, 1, -1, 0))
    pruned = prune_trees(engine.reload_model(model), X, 30)
    for feature, sign in ((1, 1), (2, -1)):
        grid = X_TEST[:200].repeat(60, axis=0)
        grid[:, feature] = np.tile(np.linspace(-4, 4, 60), 200)
        assert (sign * np.diff(predict(pruned, grid).reshape(200, 60)) >= 0).all()
    test_target = Y_TEST + 2 * X_TEST[:, 1] - X_TEST[:, 2]
    assert compute_loss_ratio(MAE(), pruned, model, y=test_target) < 1.05


def test_categories_and_missing_values(engine):
    table, target = generate_table(3000)
    model = train_model(engine, MAE(), table[:2000], target[:2000])
    pruned = prune_trees(model, table[:2000], 30)
    assert compute_loss_ratio(MAE(), pruned, model, table[2000:], target[2000:]) < 1.02


def test_sparse_matrix_gives_same_result_as_dense(engine):
    matrix = sparse.csr_matrix(np.where(np.abs(X) > 0.5, X, 0))
    matrix.data[::9] = 0
    dense = np.full(X.shape, np.nan if engine is XGB else 0.0)
    entries = matrix.tocoo()
    dense[entries.row, entries.col] = entries.data
    model = train_model(engine, X=matrix)
    np.testing.assert_array_equal(
        predict(prune_trees(model, matrix, 20), dense),
        predict(prune_trees(model, dense, 20), dense),
    )


@needs_xgboost((3, 0))
@pytest.mark.parametrize("module", [leafrefit, None], ids=["drop-in", "native"])
def test_early_stopped_wrapper_predicts_with_every_pruned_tree(engine, module):
    wrapper_type = engine.Regressor
    if module:
        wrapper_type = getattr(getattr(module, engine.name), wrapper_type.__name__)
    quiet = {"verbose": -1} if engine is LGB else {"verbosity": 0}
    model = wrapper_type(
        n_estimators=500, learning_rate=0.05, early_stopping_rounds=20, n_jobs=1, **quiet
    )
    model.fit(X, y, eval_set=[(X_TEST, Y_TEST)], **{"verbose": False} if engine is XGB else {})
    pruned = prune_trees(model, X, 15)
    assert type(pruned) is wrapper_type
    assert pruned.get_params()["n_estimators"] == 500
    assert (pruned.best_iteration + 1 if engine is XGB else pruned.best_iteration_) == 15
    assert np.std(pruned.predict(X_TEST) - model.predict(X_TEST)) < 0.1 * y.std()


def test_pipeline_with_target_transform():
    regressor = make_pipeline(StandardScaler(), lightgbm.LGBMRegressor(verbose=-1, n_jobs=1))
    model = TransformedTargetRegressor(regressor, transformer=StandardScaler()).fit(X, 50 * y + 9)
    by_count = prune_trees(model, X, 20)
    assert by_count.regressor_[-1].booster_.num_trees() == 20
    by_loss = prune_trees(model, X, eval_set=[(X_TEST, 50 * Y_TEST + 9)])
    assert compute_loss_ratio(SquaredError(), by_loss, model, y=50 * Y_TEST + 9) <= 1.01


@pytest.mark.parametrize("init", [None, "linear"])
def test_estimator_stores_only_selected_trees(engine, init):
    model = create_fast_estimator(engine, LEVELS, init=init).fit(X, y)
    pruned = pickle.loads(pickle.dumps(prune_trees(model, X, 15)))
    assert engine.count_rounds(pruned.booster_) == pruned.n_estimators_ == 15
    assert engine.count_rounds(pruned._fitted.skeleton) <= 3 * 15
    assert compute_loss_ratio(LEVELS, pruned, model) < 1.05
    if init is None:
        expected = pruned.predict(X_TEST)
        np.testing.assert_allclose(predict(pruned.booster_, X_TEST), expected, atol=1e-4)
    shifted = refit(pruned, X_TEST, Y_TEST + 2)
    assert np.mean(shifted.predict(X) - pruned.predict(X)) == pytest.approx(2, abs=0.2)


def test_model_without_recorded_loss_needs_one_only_for_eval_set(engine):
    model = engine.train_native(X, y, 100, loss=MAE())
    model = engine.reload_model(model)
    pruned = prune_trees(model, X, 20)
    assert compute_loss_ratio(MAE(), pruned, model) < 1.05
    with pytest.raises(ValueError, match="loss is required"):
        refit(pruned, X, y)
    with pytest.raises(ValueError, match="loss is required"):
        prune_trees(model, X, eval_set=(X_TEST, Y_TEST))
    pruned = prune_trees(model, X, eval_set=(X_TEST, Y_TEST), loss="mae")
    assert compute_loss_ratio(MAE(), pruned, model) <= 1.01


@needs_xgboost((3, 0))
def test_objective_that_leafrefit_lacks_is_kept():
    model = xgboost.XGBRegressor(objective="reg:squaredlogerror", base_score=1, n_jobs=1)
    pruned = prune_trees(model.fit(X, np.abs(y)), X, 10)
    assert pruned.get_params() == model.get_params() | {"missing": pruned.missing}
    assert XGB.get_objective_name(pruned.get_booster()) == "reg:squaredlogerror"


def test_eval_set_does_not_return_model_that_violates_given_constraints(engine):
    model = engine.train_native(X, y, 4)
    with pytest.raises(ValueError, match="constraints that the model violates"):
        prune_trees(model, X, eval_set=(X, y), loss="mae", monotone_constraints=[-1, 0, 0, 0])


def test_sample_keeps_heavy_rows_and_total_weight():
    weight = np.where(np.arange(100_000) < 5, 30_000.0, 1.0)
    row_indices, sample_weight = _sample_rows(weight, 10_000, np.random.default_rng(0))
    assert len(set(row_indices)) == 10_000
    assert set(range(5)) <= set(row_indices)
    assert sample_weight.sum() / sample_weight.max() == pytest.approx(weight.sum() / 30_000, 0.02)


def test_later_updates_are_right_or_raise(engine):
    pruned = engine.reload_model(prune_trees(train_model(engine), X, 30))
    assert compute_loss_ratio(MAE(), refit(pruned, X, y, learning_rate=0.05), pruned) < 1.005
    for update in (refit, calibrate):
        shifted = update(pruned, X_TEST, Y_TEST + 2)
        assert np.mean(predict(shifted, X) - predict(pruned, X)) == pytest.approx(2, abs=0.1)

    dataset = engine.create_dataset(X, y)
    option = {"xgb_model" if engine is XGB else "init_model": pruned}
    native = engine.module.train(engine.create_params(), engine.create_dataset(X, y), 5, **option)
    drop_in = getattr(leafrefit, engine.name).train(
        engine.create_params(objective=MAE()), dataset, 5, **option
    )
    for continued in (native, drop_in):
        assert engine.count_rounds(continued) == 35
        assert compute_loss_ratio(MAE(), continued, pruned, X, y) < 1
        assert compute_loss_ratio(MAE(), refit(continued, X, y, MAE()), pruned) < 1.01
    for model in (pruned, shifted, native, drop_in):
        with pytest.raises(ValueError, match="got a pruned model"):
            refit(model, X, y, MAE(), decay=0)
    with pytest.raises(ValueError, match="got a pruned model"):
        refit(pruned, X, np.exp(y), Tweedie(1))
    with pytest.raises(ValueError, match="got a pruned model"):
        leafrefit.audit_leaves(pruned, X, y)


def test_lightgbm_own_refit_does_not_shrink_pruned_model():
    pruned = prune_trees(LGB.train_native(X, y + 100, 200), X, 20)
    assert pruned.refit(X, y + 100).predict(X).mean() == pytest.approx(y.mean() + 100, abs=0.5)


@pytest.mark.parametrize("rows", [slice(20), slice(150), X[:, 0] > 0], ids=["20", "150", "half"])
def test_too_few_or_partial_rows_raise(engine, rows):
    with pytest.raises(ValueError, match="too few rows"):
        prune_trees(train_model(engine), X[rows], 60)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "got neither"),
        ({"n_estimators": 2, "eval_set": (X, y)}, ValueError, "got both"),
        ({"n_estimators": 0}, ValueError, "from 1 to 20"),
        ({"n_estimators": 21}, ValueError, "from 1 to 20"),
        ({"n_estimators": 0.1}, TypeError, "must be an integer; got 0.1"),
        ({"n_estimators": y}, TypeError, "must be an integer; got ndarray"),
        ({"eval_set": (X, y), "max_loss_increase": -1}, ValueError, "max_loss_increase"),
        ({"eval_set": (X,)}, ValueError, "eval_set must be a tuple"),
        ({"eval_set": [(X, y)] * 2}, ValueError, "one set of rows; got 2"),
        ({"n_estimators": 2, "sample_weight": np.zeros(len(X))}, ValueError, "positive weight"),
        ({"n_estimators": 2, "base_margin": [1, 2]}, ValueError, "base_margin has 2 rows"),
        ({"n_estimators": 2, "loss": LEVELS}, ValueError, "number of levels"),
    ],
)
def test_invalid_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        prune_trees(LGB.train_native(X, y), X, **options)


def test_constant_model_stays_constant(engine):
    model = engine.train(X, np.full(len(X), 3.0), MAE(), 10)
    np.testing.assert_allclose(predict(prune_trees(model, X, 1), X_TEST), 3)


def test_progress_appears_only_on_long_work(capsys, monkeypatch):
    model = xgboost.train({}, xgboost.DMatrix(X, y), 5)
    monkeypatch.setattr(pruning_module, "_PROGRESS_DELAY", 1e9)
    prune_trees(model, X, 2)
    monkeypatch.setattr(pruning_module, "_PROGRESS_DELAY", 0)
    prune_trees(model, X, 2, verbose=False)
    assert not capsys.readouterr().err
    prune_trees(model, xgboost.DMatrix(X), 2)
    assert "pruning" in capsys.readouterr().err
