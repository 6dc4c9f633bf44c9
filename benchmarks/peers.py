"""Input conversion and model constructors for CatBoost and scikit-learn."""

from sklearn.ensemble import HistGradientBoostingRegressor

from leafrefit.objectives import MAE


def convert_categories_to_strings(X):
    """Return X and its categorical columns. CatBoost requires strings without missing values."""
    if not hasattr(X, "columns"):
        return X, []
    categorical_columns = list(X.select_dtypes("category"))
    return X.assign(
        **{name: X[name].astype(object).fillna("none").astype(str) for name in categorical_columns}
    ), categorical_columns


def create_catboost_pool(rows):
    from catboost import Pool

    X, categorical_columns = convert_categories_to_strings(rows.X)
    return Pool(X, rows.y, cat_features=categorical_columns, weight=rows.weight)


def create_catboost_model(loss, **params):
    from catboost import CatBoostRegressor

    name = "MAE" if isinstance(loss, MAE) else f"Quantile:alpha={loss.alpha}"
    return CatBoostRegressor(loss_function=name, verbose=0, allow_writing_files=False, **params)


def create_sklearn_model(loss, **params):
    if isinstance(loss, MAE):
        return HistGradientBoostingRegressor(loss="absolute_error", **params)
    return HistGradientBoostingRegressor(loss="quantile", quantile=loss.alpha, **params)
