"""Evaluation, callbacks and continuation in `leafrefit.xgboost.train`."""

import pickle

import numpy as np
import pytest
import xgboost
from sklearn.metrics import mean_pinball_loss
from xgboost import callback

import leafrefit
from leafrefit.objectives import MAE, MAPE, Huber, Quantile
from leafrefit.xgboost import train
from leafrefit.xgboost.serialization import ModelFile
from tests.helpers.engines import XGB, XGBOOST_VERSION
from tests.helpers.samples import generate_regression_data, generate_table

X, y = generate_table()
X_valid, y_valid = generate_table(400, 1)
WEIGHT = np.random.default_rng(0).random(400)


def run_training(rounds=10, params=None, valid=None, **options):
    history, dtrain = {}, XGB.create_dataset(X, y)
    evals = [(dtrain, "train"), (valid or XGB.create_dataset(X_valid, y_valid, WEIGHT), "valid")]
    options = {"obj": MAE(), "verbose_eval": False, "evals_result": history} | options
    return train(XGB.create_params(**params or {}), dtrain, rounds, evals=evals, **options), history


def test_logged_metrics_are_saved_models(capsys):
    def worst(prediction, data):
        return "worst", float(np.abs(prediction - data.get_label()).max())

    model, history = run_training(
        params={"eval_metric": ["rmse", "mae"]}, custom_metric=worst, verbose_eval=3
    )
    for rounds in (1, 10):
        error = XGB.predict(XGB.reload_model(model)[:rounds], X_valid) - y_valid
        expected = [
            np.average(error**2, weights=WEIGHT) ** 0.5,
            np.average(abs(error), weights=WEIGHT),
            abs(error).max(),
        ]
        assert [
            history["valid"][name][rounds - 1] for name in ("rmse", "mae", "worst")
        ] == pytest.approx(expected)
    assert "[9]\ttrain-rmse:" in capsys.readouterr().out


@pytest.mark.parametrize("loss", [MAE(), Huber(), Quantile([0.4, 0.5, 0.6])], ids=repr)
def test_early_stopping_evaluates_refitted_model(loss):
    model, history = run_training(500, {"rate": 0.5}, obj=loss, early_stopping_rounds=5)
    (curve,) = history["valid"].values()
    assert model.best_iteration == np.argmin(curve) == model.num_boosted_rounds() - 6
    best = model.predict(XGB.create_dataset(X_valid), iteration_range=(0, model.best_iteration + 1))
    assert model.best_score == pytest.approx(loss.metric(y_valid, best, sample_weight=WEIGHT))
    cut, _ = run_training(
        500, {"rate": 0.5}, obj=loss, callbacks=[callback.EarlyStopping(rounds=5, save_best=True)]
    )
    np.testing.assert_array_equal(cut.predict(XGB.create_dataset(X_valid)), best)


@pytest.mark.parametrize("levels", [0.9, [0.1, 0.9]])
def test_built_in_quantile_metric(levels):
    model, history = run_training(params={"eval_metric": "quantile"}, obj=Quantile(levels))
    columns = model.predict(XGB.create_dataset(X_valid)).reshape(400, -1).T
    expected = [
        mean_pinball_loss(y_valid, column, sample_weight=WEIGHT, alpha=level)
        for column, level in zip(columns, np.ravel(levels), strict=True)
    ]
    assert history["valid"]["quantile"][-1] == pytest.approx(np.mean(expected), rel=1e-5)


def test_base_margin_in_evaluation_set():
    margin = np.linspace(-1, 1, 400)
    model, history = run_training(valid=XGB.create_dataset(X_valid, y_valid, margin=margin))
    assert history["valid"]["mae"][-1] == pytest.approx(
        MAE().metric(y_valid, XGB.predict(model, X_valid, margin))
    )


def test_evaluation_set_with_reordered_categories():
    flipped = X_valid.assign(
        region=X_valid.region.cat.reorder_categories(X.region.cat.categories[::-1])
    )
    assert run_training(valid=XGB.create_dataset(flipped, y_valid, WEIGHT))[1] == run_training()[1]


@pytest.mark.parametrize("as_pickle", [False, True])
def test_checkpoints_hold_exact_leaves(tmp_path, as_pickle):
    try:
        saver = callback.TrainingCheckPoint(tmp_path, as_pickle=as_pickle, interval=4)
    except TypeError:
        saver = callback.TrainingCheckPoint(tmp_path, as_pickle=as_pickle, iterations=4)
    model, _ = run_training(callbacks=[saver])
    (path,) = tmp_path.glob("model_4.*")
    saved = pickle.loads(path.read_bytes()) if as_pickle else xgboost.Booster(model_file=path)
    assert type(saved) is xgboost.Booster
    np.testing.assert_array_equal(XGB.predict(saved, X), XGB.predict(model[:5], X))


def test_schedule_is_applied_and_recorded():
    rates = [0.9, 0.5, 0.2, 0.1]
    model, _ = run_training(4, callbacks=[callback.LearningRateScheduler(rates)])
    applied = rates if XGBOOST_VERSION >= (3, 5) else [0.1, *rates[:-1]]  # set after their round
    for given in (None, applied):
        again = leafrefit.refit(XGB.reload_model(model), X, y, MAE(), decay=0, learning_rate=given)
        np.testing.assert_allclose(XGB.predict(again, X), XGB.predict(model, X), atol=1e-6)


def test_callback_can_predict_and_interrupt():
    seen = []

    class Watch(callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            seen.append(MAE().metric(y, XGB.predict(model, X)) - evals_log["train"]["mae"][-1])
            if epoch == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(callbacks=[Watch()])
    assert seen == pytest.approx([0, 0, 0], abs=1e-6)


def test_model_is_not_written_every_round(monkeypatch):
    sizes, written = [], ModelFile.serialize_ensemble
    monkeypatch.setattr(
        ModelFile, "serialize_ensemble", lambda *a: sizes.append(a[1].round_count) or written(*a)
    )
    run_training(
        early_stopping_rounds=20, callbacks=[callback.LearningRateScheduler(lambda _: 0.1)]
    )
    assert [size for size in sizes if size] == [10]


@pytest.mark.parametrize("form", ["booster", "file"])
def test_continued_training_equals_one_run(tmp_path, form):
    first, _ = run_training(3)
    before = XGB.serialize_model(first)
    first.save_model(tmp_path / "first.ubj")
    continued, history = run_training(
        3, xgb_model=first if form == "booster" else tmp_path / "first.ubj"
    )
    whole, expected = run_training(6)
    assert XGB.serialize_model(first) == before
    np.testing.assert_allclose(XGB.predict(continued, X), XGB.predict(whole, X), atol=1e-6)
    assert history["valid"]["mae"] == pytest.approx(expected["valid"]["mae"][3:])


def test_continuing_placeholder_objective_raises():
    with pytest.raises(ValueError, match="pass a Loss"):
        train(
            {},
            XGB.create_dataset(X, y),
            1,
            xgb_model=XGB.reload_model(run_training(2, obj=MAPE(1))[0]),
        )


def test_native_model_can_be_continued():
    native = XGB.train_native(X, y, 5, depth=1)
    continued = train({}, XGB.create_dataset(X, y), 5, obj=MAE(), xgb_model=native)
    np.testing.assert_array_equal(XGB.predict(continued[:5], X), XGB.predict(native, X))
    assert XGB.predict_leaves(continued, X).max() == 2  # the depth is inherited


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_quantile_dmatrix(fraction):
    (values, target), (held_values, held_target) = (
        generate_regression_data(5000),
        generate_regression_data(500, 1),
    )
    values[::7, 0] = np.nan
    dtrain = xgboost.QuantileDMatrix(values, target, max_bin=32)
    evals, history = (
        [(xgboost.QuantileDMatrix(held_values, held_target, ref=dtrain, max_bin=32), "v")],
        {},
    )
    model = train(
        XGB.create_params(max_bin=32),
        dtrain,
        10,
        evals,
        MAE(),
        evals_result=history,
        verbose_eval=False,
        grow_fraction=fraction,
    )
    again = leafrefit.refit(model, values, target, MAE(), decay=0)
    np.testing.assert_allclose(XGB.predict(again, values), XGB.predict(model, values), atol=1e-6)
    assert history["v"]["mae"][-1] == pytest.approx(
        MAE().metric(held_target, XGB.predict(model, held_values))
    )


def test_base_score_is_applied_and_intercept_is_saved():
    assert XGB.predict(run_training(0, {"base_score": 3})[0], X)[0] == 3
    assert XGB.predict(XGB.reload_model(run_training(0)[0]), X)[0] == pytest.approx(np.median(y))
