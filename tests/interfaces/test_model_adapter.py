"""The same values give the same model, in whatever form they come."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from scipy import sparse

import leafrefit
from leafrefit import calibrate, predict, refit
from leafrefit.objectives import MAE, Quantile
from tests.helpers.engines import LGB, XGB, XGBOOST_VERSION, needs_xgboost
from tests.helpers.samples import generate_regression_data, generate_table

LOSS = Quantile(0.7)
VALUES = np.random.default_rng(0).integers(1, 9, (300, 3)).astype(float)
TARGET = VALUES @ [1, -2, 3] + np.random.default_rng(1).integers(0, 9, 300)
X, y = generate_regression_data(900)


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONVERTERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": copy_read_only,
    "int8": lambda X: X.astype("i1"),
    "float16": lambda X: X.astype("f2"),
    "float32": lambda X: X.astype("f4"),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "list": lambda X: X.tolist(),
    "pandas": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "pandas-arrow": lambda X: pd.DataFrame(X).astype("double[pyarrow]"),
    "polars": lambda X: pl.DataFrame(X),
    "arrow": lambda X: pa.table(dict(zip("abc", X.T, strict=True))),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_matrix,
}


@pytest.mark.parametrize("form", CONVERTERS)
def test_input_types_of_features(engine, form):
    model = engine.train_native(VALUES, TARGET, 5)
    plain, other = (refit(model, X, TARGET, LOSS) for X in (VALUES, CONVERTERS[form](VALUES)))
    assert engine.serialize_model(other) == engine.serialize_model(plain)


@pytest.mark.parametrize("form", ["fortran", "read-only", "int8", "nullable", "csr"])
def test_input_types_of_features_in_training(engine, form):
    X = CONVERTERS[form](VALUES)
    plain, other = (engine.train(data, TARGET, LOSS, 5) for data in (VALUES, X))
    np.testing.assert_array_equal(engine.predict(other, X), engine.predict(plain, VALUES))


def test_booleans(engine):
    model = engine.train_native(1.0 * (VALUES > 4), TARGET, 5)
    forms = (
        1.0 * (VALUES > 4),
        VALUES > 4,
        pd.DataFrame(VALUES > 4).astype("boolean"),
        pl.DataFrame(VALUES > 4),
    )
    assert len({engine.serialize_model(refit(model, X, TARGET, LOSS)) for X in forms}) == 1


@pytest.mark.parametrize(
    "form",
    [
        list,
        copy_read_only,
        lambda y: y[:, None],
        lambda y: y.astype("i2"),
        lambda y: pd.Series(y, index=np.arange(len(y))[::-1]),
        lambda y: pd.Series(y).astype("Int64").to_frame(),
        lambda y: pd.Series(y).astype("double[pyarrow]"),
        pl.Series,
        pa.array,
    ],
)
def test_input_types_of_targets_and_weights(engine, form):
    model, weight = engine.train_native(VALUES, TARGET, 5), VALUES[:, 0]
    plain = refit(model, VALUES, TARGET, LOSS, sample_weight=weight)
    assert engine.serialize_model(
        refit(model, VALUES, form(TARGET), LOSS, sample_weight=form(weight))
    ) == engine.serialize_model(plain)


def reverse_categories(frame):
    return frame.assign(
        region=frame.region.cat.reorder_categories(frame.region.cat.categories[::-1])
    )


@pytest.mark.parametrize(
    "form",
    [
        reverse_categories,
        lambda X: X[X.columns[::-1]].assign(unused="text"),
        lambda X: X.astype({"age": "Float64"}),
        lambda X: X.assign(region=X.region.astype(object)),
        lambda X: X.assign(region=X.region.cat.add_categories("moon")),
        lambda X: pl.from_pandas(reverse_categories(X)),
        lambda X: pl.from_pandas(X).cast({"region": pl.String}),
        lambda X: pa.Table.from_pandas(reverse_categories(X)),
    ],
)
@pytest.mark.parametrize(
    "names", [("north", "east", "south", "west"), ("Zürich", "東京", "a b", "Ω")]
)
def test_tables_are_matched_by_name(engine, form, names):
    if engine is XGB and names[0] != "north" and XGBOOST_VERSION < (3, 4):
        pytest.skip("this XGBoost does not store these categories")
    X, y = generate_table(names=names)
    model = engine.train_native(X, y, 5)
    assert engine.serialize_model(refit(model, form(X), y, LOSS)) == engine.serialize_model(
        refit(model, X, y, LOSS)
    )


@needs_xgboost(below=(3, 3))
def test_corrupted_category_names_are_never_misread():
    X, y = generate_table(names=("Zürich", "東京", "a b", "Ω"))
    model = XGB.train(X, y, LOSS, 5)
    np.testing.assert_allclose(
        XGB.predict(refit(model, X, y, LOSS, decay=0), X), XGB.predict(model, X)
    )
    with pytest.raises(ValueError, match="non-ASCII"):
        refit(model, reverse_categories(X), y, LOSS)


def test_unseen_categories_follow_engine():
    X, y = generate_table()
    unseen = X.assign(region=X.region.cat.rename_categories({"west": "moon"}))
    missing = X.assign(region=X.region.where(X.region != "west"))
    model = LGB.train_native(X, y, 5)
    assert LGB.serialize_model(refit(model, unseen, y, LOSS)) == LGB.serialize_model(
        refit(model, missing, y, LOSS)
    )
    with pytest.raises(ValueError, match=r"'region'.*unseen"):
        refit(XGB.train_native(X, y, 5), unseen, y, LOSS)


def test_categories_that_were_recorded_for_old_xgboost_are_matched_by_name():
    X, y = generate_table()
    types = ["c" if name == "region" else "float" for name in X]
    codes = X.assign(region=X.region.cat.codes.where(X.region.notna())).to_numpy(float)
    matrix = xgboost.DMatrix(codes, y, feature_names=list(X), feature_types=types)
    model = xgboost.train({}, matrix, 5)
    listed = {list(X).index("region"): list(X.region.cat.categories)}
    model.set_attr(leafrefit_categories=json.dumps(listed))
    flipped = X.assign(region=X.region.cat.reorder_categories(X.region.cat.categories[::-1]))
    np.testing.assert_allclose(leafrefit.predict(model, flipped), model.predict(matrix))


def test_missing_and_mistyped_columns_raise(engine):
    X, y = generate_table()
    model = engine.train_native(X, y, 2)
    with pytest.raises(ValueError, match="age"):
        refit(model, X.drop(columns="age"), y, LOSS)
    with pytest.raises(ValueError, match="age"):
        refit(model, X.assign(age=pd.Timestamp("2020-01-01")), y, LOSS)
    with pytest.raises(ValueError, match="categor"):
        refit(model, X.assign(age=X.region), y, LOSS)


def test_names_with_spaces_and_quotes(engine):
    X, y = generate_regression_data(columns=2)
    X = pd.DataFrame(X, columns=["floor área", 'say "trees":null' if engine is XGB else "it's"])
    model = engine.train(X, y, LOSS, 5)
    again = refit(model, X[X.columns[::-1]], y, LOSS, decay=0)
    np.testing.assert_allclose(engine.predict(again, X), engine.predict(model, X), atol=1e-6)


def test_xgboost_missing_value_is_applied():
    X, y = generate_regression_data()
    X[::4, 0] = np.nan
    marked = np.nan_to_num(X, nan=-999)
    model = xgboost.XGBRegressor(missing=-999, n_estimators=5).fit(marked, y)
    expected = XGB.predict(refit(model.get_booster(), X, y, LOSS), X)
    np.testing.assert_array_equal(refit(model, marked, y, LOSS).predict(marked), expected)
    through_matrix = refit(model.get_booster(), xgboost.DMatrix(marked, missing=-999), y, LOSS)
    np.testing.assert_array_equal(XGB.predict(through_matrix, X), expected)
    assert (marked[::4, 0] == -999).all()


def test_values_beyond_float32_raise_in_xgboost():
    X, y = generate_regression_data()
    with pytest.raises(ValueError, match="float32"):
        refit(XGB.train_native(X, y, 2), X * 1e39, y, LOSS)


def test_dmatrix_weights_and_base_margin_are_used():
    (X, y), weight, margin = generate_regression_data(), np.arange(600) % 3, np.full(600, 10.0)
    model = XGB.train_native(X, y, 3)
    given = refit(model, X, y, LOSS, sample_weight=weight, base_margin=margin)
    assert XGB.serialize_model(
        refit(model, XGB.create_dataset(X, y, weight, margin), y, LOSS)
    ) == XGB.serialize_model(given)


def test_model_records_missing_value():
    marked = np.where(np.arange(900)[:, None] % 4 == np.arange(4), -999, X)
    data = xgboost.DMatrix(marked, y, missing=-999)
    model = XGB.reload_model(leafrefit.xgboost.train(XGB.create_params(), data, 20, obj=MAE()))
    again = leafrefit.refit(model, marked, y, decay=0)
    np.testing.assert_allclose(leafrefit.predict(again, marked), model.predict(data), atol=1e-5)


@needs_xgboost((3, 3))
def test_large_unsigned_categories():
    frame = pd.DataFrame({"shop": pd.Categorical(np.uint16([7, 40_000, 65_000] * 50))})
    target = frame.shop.cat.codes.to_numpy(float)
    model = leafrefit.refit(XGB.train_native(frame, target, 1, rate=1.0), frame, target, MAE())
    np.testing.assert_allclose(leafrefit.predict(model, frame), target, atol=1e-6)


@pytest.mark.parametrize("function", [refit, calibrate])
def test_missing_value_parameter_is_applied(engine, function):
    X, y = generate_regression_data()
    gappy = np.where(np.arange(600)[:, None] % 4 == np.arange(4), np.nan, X)
    model = engine.train_native(gappy, y)
    marked = function(model, np.nan_to_num(gappy, nan=-999), y, MAE(), missing=-999)
    expected = engine.predict(function(model, gappy, y, MAE()), gappy)
    np.testing.assert_array_equal(engine.predict(marked, gappy), expected)


def test_pyarrow_text_column():
    frame, target = generate_table()
    model = LGB.train_native(frame, target, 5)
    text = pa.Table.from_pandas(frame.astype({"region": object}))
    np.testing.assert_array_equal(predict(model, text), model.predict(frame))
