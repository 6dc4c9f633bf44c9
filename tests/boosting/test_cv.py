"""`cv` of both engines with a leafrefit loss."""

import inspect
import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn.model_selection import KFold

import leafrefit
from leafrefit.objectives import MAE, Newsvendor, Quantile
from tests.helpers.drop_in import run_cv
from tests.helpers.engines import LGB, XGB
from tests.helpers.samples import generate_costs, generate_regression_data, generate_table

X, y = generate_regression_data(900)
FOLDS = list(KFold(3).split(X))


@pytest.mark.parametrize("loss", [MAE(), Quantile([0.2, 0.9]), Newsvendor()], ids=repr)
def test_cv_fold_score_matches_train(engine, loss):
    given, scores = generate_costs(900), []
    part_of = given.iloc.__getitem__ if loss == Newsvendor() else lambda rows: None
    for inside, outside in FOLDS:
        whole = engine.create_dataset(X, y)
        if engine is LGB:
            whole = lightgbm.Dataset(
                X, y, params=LGB.create_params(), free_raw_data=False
            ).construct()
        part = whole.subset(list(inside)) if engine is LGB else whole.slice(inside)
        train = getattr(leafrefit, engine.name).train
        model = train(engine.create_params(objective=loss), part, 10, loss_data=part_of(inside))
        prediction = engine.predict(model, X[outside])
        scores.append(loss.metric(y[outside], prediction, loss_data=part_of(outside)))
    curve = run_cv(engine, loss, folds=FOLDS, loss_data=part_of(slice(None)))
    assert curve[-1] == pytest.approx(np.mean(scores), rel=1e-5)


def test_cv_has_engines_signature_and_stops_early(engine):
    native, actual = (
        inspect.signature(m.cv) for m in (engine.module, getattr(leafrefit, engine.name))
    )
    assert native.parameters.keys() <= actual.parameters.keys()
    stopping = {"early_stopping_rounds": 3}
    if engine is LGB:
        stopping = {"callbacks": [lightgbm.early_stopping(3)]}
    curve = run_cv(engine, MAE(), 500, **stopping)
    assert len(curve) < 500
    assert curve[-1] == min(curve)


def test_lightgbm_cv_returns_its_boosters_and_leaves_dataset_usable():
    frame, target = generate_table(900)
    data, params = lightgbm.Dataset(frame, target), LGB.create_params(objective="l1")
    results = leafrefit.lightgbm.cv(
        params, data, 8, FOLDS, return_cvbooster=True, eval_train_metric=True
    )
    assert results["train l1-mean"][-1] < results["train l1-mean"][0]
    predictions = pickle.loads(pickle.dumps(results["cvbooster"])).predict(frame)
    errors = [
        np.abs(target - p)[validation_set].mean()
        for p, (_, validation_set) in zip(predictions, FOLDS, strict=True)
    ]
    assert results["valid l1-mean"][-1] == pytest.approx(np.mean(errors))
    assert leafrefit.lightgbm.train(params, data, 3).current_iteration() == 3


@pytest.mark.parametrize(
    "form", [sparse.csr_array, lambda X: [X[:99], X[99:]]], ids=["csr", "list"]
)
def test_lightgbm_cv_divides_any_kind_of_values(form):
    expected = run_cv(LGB, MAE(), folds=FOLDS)
    assert run_cv(LGB, MAE(), data=LGB.create_dataset(form(X), y), folds=FOLDS) == expected


def test_fpreproc_receives_caller_params_and_can_change_metric(engine):
    alias, metric = ("learning_rate", "eval_metric") if engine is XGB else ("eta", "metric")

    def change(train, test, params):
        return train, test, params | {metric: "rmse", alias: 2 * params[alias]}

    params = {"objective": MAE(), alias: 0.1, "verbosity": 0}
    results = getattr(leafrefit, engine.name).cv(
        params, engine.create_dataset(X, y), 2, fpreproc=change
    )
    assert all("rmse" in name for name in results)


def test_optuna_prunes_cv(engine):
    optuna, pruning = pytest.importorskip("optuna"), pytest.importorskip("optuna_integration")
    trial = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=1.0)).ask()
    callback = pruning.XGBoostPruningCallback(trial, "test-mae")
    if engine is LGB:
        callback = pruning.LightGBMPruningCallback(trial, "l1", "valid")
    with pytest.raises(optuna.TrialPruned):
        run_cv(engine, MAE(), 50, callbacks=[callback])


def test_cv_callback_gets_boosters_that_are_trained():
    class Keep(xgboost.callback.TrainingCallback):
        def before_training(self, model):
            self.boosters = [fold.bst for fold in model.cvfolds]
            return model

        def after_iteration(self, *_):
            return False

    callbacks = [Keep() for _ in range(8)]
    run_cv(XGB, MAE(), 4, folds=FOLDS, callbacks=callbacks)
    assert {each.boosters[0].num_boosted_rounds() for each in callbacks} == {4}


def test_lightgbm_cv_takes_subset():
    whole, folds = LGB.create_dataset(X, y), list(KFold(3).split(X[:600]))
    part = run_cv(LGB, MAE(), data=whole.subset(list(range(600))), folds=folds)
    assert part[-1] == pytest.approx(
        run_cv(LGB, MAE(), data=LGB.create_dataset(X[:600], y[:600]), folds=folds)[-1], rel=0.03
    )
