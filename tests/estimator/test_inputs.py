"""Atomicity of `fit`, aliases of the objective, and numbers stored as text."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from leafrefit import LeafRefitRegressor
from leafrefit.estimator import training
from leafrefit.lightgbm.compat import get_aliases


def make_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=300), "kind": rng.choice(list("bcd"), 300)})
    return X, 5 * X["size"].to_numpy() + 10 * (X["kind"] == "c").to_numpy()


def create_estimator(engine, **params):
    return LeafRefitRegressor(engine=engine.name, n_estimators=20, random_state=0, **params)


def raise_interrupt(*_):
    raise KeyboardInterrupt


def test_failed_fit_leaves_estimator_unchanged(engine, monkeypatch):
    X, y = make_table()
    model, unfitted = create_estimator(engine).fit(X, y), create_estimator(engine)
    expected, other_X = model.predict(X), X.replace({"kind": {"d": "a"}}).assign(extra=1)
    monkeypatch.setattr(training, "train", raise_interrupt)
    for estimator in (model, unfitted):
        with pytest.raises(ValueError, match="NaN"):
            estimator.fit(other_X, np.append(y[1:], np.nan))
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(other_X, y)
    np.testing.assert_array_equal(model.predict(X), expected)
    assert vars(unfitted) == vars(create_estimator(engine))
    with pytest.raises(NotFittedError):
        check_is_fitted(unfitted)


@pytest.mark.parametrize("alias", get_aliases("objective"))
def test_engine_params_rejects_objective_alias(engine, alias):
    with pytest.raises(ValueError, match=f"{alias}='l1'"):
        create_estimator(engine, engine_params={alias: "l1"}).fit(*make_table())


@pytest.mark.parametrize("table_type", [pd.DataFrame, pl.DataFrame])
def test_numeric_text_predicts_as_numbers(engine, table_type):
    X, y = make_table()
    X.loc[:2, "size"] = np.nan
    texts = [None, "N/A", "", *(f" {value!r}" for value in X["size"].tolist()[3:])]
    text_X = table_type({"size": texts, "kind": X["kind"].tolist()})
    expected = create_estimator(engine).fit(X, y).predict(X)
    model = create_estimator(engine).fit(text_X, y)
    np.testing.assert_array_equal(model.predict(text_X), expected)
    np.testing.assert_array_equal(model.predict(X), expected)
    with pytest.raises(ValueError, match=r"'size' must hold numbers.*'large'"):
        model.predict(table_type({"size": ["large"], "kind": ["b"]}))


def test_zero_padded_identifiers_are_categories(engine):
    X, y = make_table()
    coded_X = X.replace({"kind": {"b": "001", "c": "002", "d": "100"}})
    expected = create_estimator(engine).fit(X, y).predict(X)
    model = create_estimator(engine).fit(coded_X, y)
    np.testing.assert_array_equal(model.predict(coded_X), expected)
    assert np.isfinite(model.predict(coded_X.assign(kind="unseen"))).all()
