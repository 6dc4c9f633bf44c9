"""Evaluation, callbacks and continuation in `leafrefit.lightgbm.train`."""

import pickle

import lightgbm
import numpy as np
import pytest

import leafrefit
from leafrefit.lightgbm import train
from leafrefit.objectives import MAE, Huber, Quantile
from tests.helpers.engines import LGB
from tests.helpers.samples import generate_regression_data, generate_table

X, y = generate_table()
X_valid, y_valid = generate_table(400, 1)
WEIGHT = np.random.default_rng(0).random(400)


def run_training(rounds=10, params=None, valid=None, callbacks=(), **options):
    history, data = {}, LGB.create_dataset(X, y)
    sets = [data, valid or LGB.create_dataset(X_valid, y_valid, WEIGHT)]
    callbacks = [*callbacks, lightgbm.record_evaluation(history)]
    params = LGB.create_params(**{"objective": MAE()} | (params or {}))
    return train(
        params, data, rounds, sets, ["train", "valid"], callbacks=callbacks, **options
    ), history


def test_built_in_metrics_are_lightgbm_own_on_saved_model():
    names = ["mae", "mse", "rmse", "mape", "quantile", "huber", "fair", "r2"]
    settings = {"metric": names, "alpha": 0.7, "fair_c": 2}
    model, history = run_training(params=settings)
    scored = LGB.create_dataset(X_valid, y_valid, WEIGHT, LGB.reload_model(model).predict(X_valid))
    expected = {
        r[1]: r[2] for r in lightgbm.Booster(settings | {"verbose": -1}, scored).eval_train()
    }
    assert {name: curve[-1] for name, curve in history["valid"].items()} == pytest.approx(expected)


def test_custom_metrics_and_init_score():
    def worst(prediction, data):
        return [("worst", np.abs(prediction - data.get_label()).max(), False)]

    margin = np.linspace(-1, 1, 400)
    model, history = run_training(
        params={"metric": "None"},
        valid=LGB.create_dataset(X_valid, y_valid, margin=margin),
        feval=[worst],
    )
    assert list(history["valid"]) == ["worst"]
    assert history["valid"]["worst"][-1] == pytest.approx(
        np.abs(model.predict(X_valid) + margin - y_valid).max()
    )


@pytest.mark.parametrize("loss", [MAE(), Huber(), Quantile([0.4, 0.5, 0.6])], ids=repr)
@pytest.mark.parametrize("by", ["callback", "parameter"])
def test_early_stopping_evaluates_refitted_model(loss, by):
    params = {"objective": loss, "rate": 0.5} | (
        {"n_iter_no_change": 5} if by == "parameter" else {}
    )
    callbacks = [lightgbm.early_stopping(5, verbose=False)] * (by == "callback")
    model, history = run_training(500, params, callbacks=callbacks)
    (curve,) = history["valid"].values()
    assert (
        model.best_iteration == np.argmin(curve) + 1 == model.current_iteration() == len(curve) - 5
    )
    (best,) = model.best_score["valid"].values()
    assert best == pytest.approx(loss.metric(y_valid, model.predict(X_valid), sample_weight=WEIGHT))


def test_schedule_is_applied_and_recorded():
    rates = [0.9, 0.5, 0.1, 0.2]
    model, _ = run_training(
        4, callbacks=[lightgbm.reset_parameter(learning_rate=rates, num_leaves=[8, 2, 2, 2])]
    )
    assert model.predict(X, pred_leaf=True).max(axis=0).tolist() == [7, 1, 1, 1]
    for given in (None, rates):
        again = leafrefit.refit(LGB.reload_model(model), X, y, MAE(), decay=0, learning_rate=given)
        np.testing.assert_allclose(again.predict(X), model.predict(X), atol=1e-9)


def test_callbacks_receive_exact_leaves(tmp_path):
    pickles = []

    def checkpoint(env):
        env.model.save_model(tmp_path / f"{env.iteration}.txt")
        pickles.append(pickle.dumps(env.model))

    model, _ = run_training(4, callbacks=[checkpoint])
    assert b"leafrefit" not in pickles[1]
    for saved in (lightgbm.Booster(model_file=tmp_path / "1.txt"), pickle.loads(pickles[1])):
        np.testing.assert_allclose(saved.predict(X), model.predict(X, num_iteration=2))


@pytest.mark.parametrize("form", ["booster", "file", "live"])
def test_continued_training_equals_one_run(tmp_path, form):
    first, _ = run_training(3, keep_training_booster=form == "live")
    first.save_model(tmp_path / "first.txt")
    continued, history = run_training(
        3, init_model=tmp_path / "first.txt" if form == "file" else first
    )
    whole, expected = run_training(6)
    assert first.current_iteration() == 3
    np.testing.assert_allclose(continued.predict(X), whole.predict(X), atol=1e-9)
    assert history["valid"]["l1"] == pytest.approx(expected["valid"]["l1"][3:])


def test_kept_booster_continues_with_exact_leaves():
    kept, _ = run_training(3, keep_training_booster=True)
    kept.predict(X)
    kept.update()
    whole, history = run_training(4)
    np.testing.assert_array_equal(kept.predict(X), whole.predict(X))
    assert kept.eval_valid()[0][2] == history["valid"]["l1"][-1]


def test_dataset_can_be_used_again_but_not_once_freed():
    data, params = LGB.create_dataset(X, y), LGB.create_params(objective="l1")
    first, second = (train(params, data, 3).predict(X) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    with pytest.raises(ValueError, match="free_raw_data=False"):
        train(params, lightgbm.Dataset(X, y, params=params).construct(), 3)


def test_subsets_and_earlier_init_model():
    values, target = generate_regression_data()
    params = LGB.create_params(objective="l1")
    data = lightgbm.Dataset(values, target, free_raw_data=False)
    expected = train(params, data, 3).predict(values)
    lightgbm.train(params, data, 2, init_model=LGB.train_native(values, target))
    np.testing.assert_array_equal(train(params, data, 3).predict(values), expected)
    model = train(params, LGB.create_dataset(values, target).subset(list(range(300))), 3)
    again = leafrefit.refit(model, values[:300], target[:300], MAE(), decay=0)
    np.testing.assert_allclose(again.predict(values), model.predict(values))


def test_aliases_and_goss():
    model, _ = run_training(
        params={"n_estimators": 30, "boosting_type": "goss", "rate": None, "eta": 0.5}
    )
    assert model.current_iteration() == 30
    assert model.dump_model()["tree_info"][0]["shrinkage"] == 0.5
