"""Properties of the default refit, over several seeds, on both engines and the estimator."""

import warnings
from functools import cache

import numpy as np
import pytest

import leafrefit
from leafrefit import calibrate, predict, refit
from leafrefit.interfaces.engine import read_model
from leafrefit.objectives import MAE, Quantile, SquaredError, Tweedie
from tests.helpers.engines import LGB, XGB
from tests.helpers.panels import DAY_COUNT, SEEDS, STORE_COUNT, Panel, get_panel_model, train_model
from tests.helpers.samples import generate_regression_data

ALL_STORES_BUT_ONE = [
    [store for store in range(STORE_COUNT) if store != absent] for absent in (0, 29)
]
pytestmark = pytest.mark.filterwarnings("ignore:.*these rows cover only a part")


@pytest.fixture(params=["xgboost", "lightgbm", "estimator"])
def kind(request):
    if request.param == "estimator":
        pytest.importorskip("sklearn", "1.6")
    return request.param


@cache
def train_cached_model(kind, seed, loss, generate_data):
    return train_model(kind, *generate_data(2000, seed), loss)


def get_table_model(kind, seed, loss, generate_data=generate_regression_data):
    """Return a cached model of 2000 rows. Callers must not modify it."""
    return train_cached_model(kind, seed, loss, generate_data)


def compute_test_loss(model, loss, change=lambda X, y: y):
    X, y = generate_regression_data(5000, 99)
    return loss.metric(change(X, y), predict(model, X))


@pytest.mark.parametrize("weights", [None, 1e-3, 500])
def test_large_leaves_are_exact_on_training_rows(engine, weights):
    for seed in SEEDS:
        X, y = generate_regression_data(3000, seed)
        weight = weights and weights * np.random.default_rng(seed).uniform(0.5, 1.5, 3000)
        min_leaf_weight = 150 * (weights or 1) if engine is XGB else 150
        model = engine.train_native(X, y, weight=weight, min_rows=min_leaf_weight, subsample=0.8)
        auto, exact = (
            predict(refit(model, X, y, Quantile(0.8), sample_weight=weight, decay=decay), X)
            for decay in ("auto", 0)
        )
        np.testing.assert_array_equal(auto, exact)


def transform_estimator(model, factor, offset):
    """Return an estimator with the same trees that predicts factor * prediction + offset."""
    ensemble = model._fitted.ensemble.scale_and_shift(factor, offset)
    fitted = model._fitted.replace_fields(ensemble=ensemble, is_non_negative=False, support=None)
    return model._copy_with_fitted(fitted)


@pytest.mark.parametrize("change", ["order", "sign", "offset", "units"])
@pytest.mark.parametrize("rows", ["all stores", "largest stores"])
def test_refit_is_equivariant_to_order_sign_offset_and_units(kind, change, rows):
    factor, offset = {"sign": (-1, 0), "offset": (1, 2000), "units": (1e-3, 0)}.get(change, (1, 0))
    store_indices = (
        range(STORE_COUNT) if rows == "all stores" else range(STORE_COUNT - 10, STORE_COUNT)
    )
    # Without extrapolate, rows from a subset of the stores leave the model unchanged.
    options = {} if rows == "all stores" else {"extrapolate": True}
    for panel in (Panel(seed, columns=2) for seed in SEEDS):
        X, y = panel.generate_days(0, DAY_COUNT)
        model = get_panel_model(kind, panel, MAE())
        if change == "order":
            transformed = model
        elif kind == "estimator" and options:
            # A second fit may select other trees, and extrapolation would magnify the difference.
            transformed = transform_estimator(model, factor, offset)
        else:
            transformed = get_panel_model(kind, panel, MAE(), factor, offset)
        X_new, y_new = panel.generate_days(DAY_COUNT, 28, store_indices, growth=1.3)
        order = np.argsort(y_new) if change == "order" else slice(None)
        expected = predict(refit(model, X_new, y_new, **options), X) - predict(model, X)
        refitted = refit(transformed, X_new[order], factor * y_new[order] + offset, **options)
        actual = (predict(refitted, X) - predict(transformed, X)) / factor
        assert np.abs(actual - expected).mean() < 0.02 * y.std()
        assert np.abs(expected).mean() > 0.1 * y.std()


def generate_heteroscedastic_data(rows, seed):
    """The noise follows a feature, so moving the whole model is far from solving its leaves."""
    X, y = generate_regression_data(rows, seed, noise=0)
    return X, y + np.random.default_rng([seed, 1]).normal(0, np.where(X[:, 0] > 0, 2.0, 0.3))


@pytest.mark.parametrize(
    ("generate_data", "loss"),
    [
        (generate_regression_data, Quantile(0.1)),
        (generate_regression_data, MAE()),
        (generate_heteroscedastic_data, Quantile(0.1)),
    ],
)
@pytest.mark.slow
def test_loss_is_continuous_in_row_count(kind, generate_data, loss):
    X_test, y_test = generate_data(5000, 99)
    for seed in SEEDS:
        X, y = generate_data(2000, seed)
        model = get_table_model(kind, seed, SquaredError(), generate_data)
        counts = np.geomspace(400, 2000, 22)
        if kind == "estimator":  # Its training rows are not evidence.
            X, y = generate_data(2000, seed + 10)
        refitted = (refit(model, X[:n], y[:n], loss) for n in counts.round().astype(int))
        losses = [loss.metric(y_test, predict(each, X_test)) for each in refitted]
        assert np.exp(np.diff(np.log(losses))).min() > 0.95
        assert np.exp(np.diff(np.log(losses))).max() < 1.04


@pytest.mark.parametrize("loss", [MAE(), Quantile(0.1), Quantile(0.99), SquaredError()], ids=repr)
def test_refit_on_same_distribution_preserves_loss(kind, loss):
    model = get_table_model(kind, 0, loss)
    for rows in (1, 5, 12, 40, 150, 600, 2000):
        after = [
            compute_test_loss(refit(model, *generate_regression_data(rows, seed)), loss)
            for seed in range(1, 6)
        ]
        assert np.mean(after) < 1.05 * compute_test_loss(model, loss), rows


@pytest.mark.parametrize(
    "shown", [[29], [0], [15], range(22, 30), range(15), range(8, 30), *ALL_STORES_BUT_ONE], ids=str
)
@pytest.mark.parametrize("columns", [2, 3], ids=["no time", "time"])
def test_refit_preserves_loss_of_absent_series(kind, shown, columns):
    absent = sorted(set(range(STORE_COUNT)) - set(shown))
    for panel in (Panel(seed, columns=columns) for seed in SEEDS):
        for loss in (MAE(), Quantile(0.9, link="log")):
            model = get_panel_model(kind, panel, loss)
            with warnings.catch_warnings(action="ignore"):
                updated = refit(model, *panel.generate_days(DAY_COUNT, 28, shown, growth=1.5))
            assert panel.compute_loss(updated, loss, absent) < 1.1 * panel.compute_loss(
                model, loss, absent
            )


def test_extrapolate_applies_change_to_absent_series(kind):
    for panel in (Panel(seed, columns=2) for seed in SEEDS):
        model, absent = get_panel_model(kind, panel, MAE(link="log")), range(15)
        with warnings.catch_warnings(action="error"):
            moved = refit(
                model, *panel.generate_days(DAY_COUNT, 28, range(15, 30), 1.5), extrapolate=True
            )
        assert panel.compute_loss(moved, MAE(), absent, 1.5) < 0.7 * panel.compute_loss(
            model, MAE(), absent, 1.5
        )


@pytest.mark.parametrize("by", ["panel", "store"])
@pytest.mark.parametrize(
    ("loss", "typical"),
    [(Quantile(0.9), 30), (Quantile(0.9, link="log"), 0.3), (Tweedie(1), 0.3)],
    ids=["identity", "log", "poisson"],
)
@pytest.mark.slow
def test_hundred_refits_on_stationary_data_preserve_loss(kind, by, loss, typical):
    panel = Panel({"xgboost": 0, "lightgbm": 1, "estimator": 2}[kind], typical, columns=2)
    updated = model = get_panel_model(kind, panel, loss)
    for step in range(100):
        rows = (7, range(STORE_COUNT)) if by == "panel" else (28, [step % STORE_COUNT])
        # Without extrapolate, one store's rows leave the model unchanged whatever their targets.
        updated = refit(
            updated, *panel.generate_days(DAY_COUNT + 28 * step, *rows), extrapolate=by == "store"
        )
    assert panel.compute_loss(updated, loss) < 1.1 * panel.compute_loss(model, loss)

    # A batch of the same size does change the model if its targets have changed.
    rows = (7, range(STORE_COUNT)) if by == "panel" else (28, [STORE_COUNT - 1])
    X, y = panel.generate_days(DAY_COUNT, *rows, growth=10)
    shifted = refit(updated, X, y, extrapolate=by == "store")
    assert predict(shifted, X).mean() > 1.5 * predict(updated, X).mean()


@pytest.mark.slow
def test_stationary_sparse_counts_preserve_poisson_loss_at_every_refit():
    for panel in (Panel(seed, 0.3, columns=2) for seed in SEEDS):
        updated = model = get_panel_model("lightgbm", panel, Tweedie(1))
        for step in range(50):
            updated = refit(updated, *panel.generate_days(DAY_COUNT + 7 * step, 7))
            assert panel.compute_loss(updated, Tweedie(1)) < 1.05 * panel.compute_loss(
                model, Tweedie(1)
            )


@pytest.mark.parametrize("closed", ["all", "half", "nearly", "one sale"])
@pytest.mark.parametrize("loss", [MAE(), Quantile(0.9, link="log"), Tweedie(1)], ids=repr)
@pytest.mark.slow
def test_refit_loss_recovers_after_batch_of_zero_targets(kind, loss, closed):
    growth = {"half": np.arange(STORE_COUNT) % 2, "nearly": 0.02}.get(closed, 0)
    for panel in map(Panel, SEEDS):
        model = get_panel_model(kind, panel, loss)
        X, y = panel.generate_days(DAY_COUNT, 1, growth=growth)
        y[3] += closed == "one sale"
        updated = refit(model, X, y)
        for day in range(1, 15):
            updated = refit(updated, *panel.generate_days(DAY_COUNT + day, 1))
        assert panel.compute_loss(updated, loss) < 1.3 * panel.compute_loss(model, loss)


CHANGES = {
    "rise": (50, lambda X, y: y + 1000),
    "fall": (50, lambda X, y: y - 1000),
    "units": (150, lambda X, y: y / 1000),
    "shape": (400, lambda X, y: y + 2 * np.abs(X[:, 1])),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("loss", [MAE(), Quantile(0.9), SquaredError()], ids=repr)
def test_refit_adapts_to_persistent_change(kind, loss, change):
    (rows, changed), ratios = CHANGES[change], []
    for seed in SEEDS:
        model, (X, y) = get_table_model(kind, seed, loss), generate_regression_data(rows, seed + 10)
        after = compute_test_loss(refit(model, X, changed(X, y)), loss, changed)
        if change == "shape":  # No affine correction can fit this change.
            ratios.append(
                after / compute_test_loss(calibrate(model, X, changed(X, y)), loss, changed)
            )
        else:
            X_test, y_test = generate_regression_data(5000, 99)
            ideal = changed(X_test, predict(model, X_test).astype(float))
            ratios.append(after / loss.metric(changed(X_test, y_test), ideal))
    assert np.mean(ratios) < (0.8 if change == "shape" else 1.15)


@pytest.mark.filterwarnings("error::UserWarning")
def test_refit_adapts_to_full_panel_with_time_column(kind):
    for panel in (Panel(seed, columns=3) for seed in SEEDS):
        model = get_panel_model(kind, panel, MAE())
        updated = refit(model, *panel.generate_days(DAY_COUNT, 14, growth=1.4))
        assert panel.compute_loss(updated, MAE(), growth=1.4) < 0.6 * panel.compute_loss(
            model, MAE(), growth=1.4
        )


def test_weight_scale_does_not_inflate_effective_row_count(engine):
    (X, y), (X_new, y_new) = generate_regression_data(3000), generate_regression_data(100, 1)
    tiny = {"min_rows": 0, "lambda": 0} if engine is XGB else {"min_sum_hessian_in_leaf": 0}
    model = engine.train_native(X, y, 60, weight=np.full(3000, 1 / 3000), depth=5, **tiny)
    updated = leafrefit.refit(model, X_new, y_new, sample_weight=np.full(100, 1 / 100))
    assert compute_test_loss(updated, MAE()) < 1.05 * compute_test_loss(model, MAE())


def test_unequal_weights_reduce_effective_row_count(kind):
    model, after = get_table_model(kind, 0, SquaredError()), []
    for seed in range(1, 11):
        weight = np.random.default_rng(seed).lognormal(0, 1.5, 50)
        updated = refit(model, *generate_regression_data(50, seed), sample_weight=weight)
        after.append(compute_test_loss(updated, SquaredError()))
    assert np.mean(after) < 1.05 * compute_test_loss(model, SquaredError())


def test_changing_link_requires_representative_rows(kind):
    panel = Panel(0, columns=2)
    model = get_panel_model(kind, panel, MAE())
    with pytest.raises(ValueError, match="Changing link"):
        refit(model, *panel.generate_days(DAY_COUNT, 4000, [3]), "poisson")
    updated = refit(model, *panel.generate_days(0, DAY_COUNT), "poisson")
    assert panel.compute_loss(updated, MAE()) < 1.15 * panel.compute_loss(model, MAE())


def test_new_quantile_level_is_not_shrunk_towards_old_level(kind):
    interval_loss, model, (X, y) = (
        Quantile([0.05, 0.95]),
        get_table_model(kind, 0, MAE()),
        generate_regression_data(5000, 99),
    )
    intervals = [
        predict(refit(model, *generate_regression_data(60, seed), interval_loss), X)
        for seed in range(1, 9)
    ]
    seen = np.mean([leafrefit.coverage(y, each).below for each in intervals], axis=0)
    np.testing.assert_allclose(seen, interval_loss.levels, atol=0.03)
    with pytest.raises(ValueError, match="at least 10 rows"):
        refit(model, *generate_regression_data(5), interval_loss)


@pytest.mark.parametrize("loss", [Quantile(0.9), SquaredError(), Tweedie(1)], ids=repr)
def test_single_outlier_preserves_loss(kind, loss):
    panel = Panel(0, columns=2)
    model, (X, y) = get_panel_model(kind, panel, loss), panel.generate_days(DAY_COUNT, 7)
    for row in range(0, len(y), 19):
        updated = refit(model, X, np.where(np.arange(len(y)) == row, 99_999, y))
        assert panel.compute_loss(updated, loss) < 1.1 * panel.compute_loss(model, loss)


def test_extrapolation_permits_new_level_from_partial_rows(kind):
    panel, interval_loss = Panel(0, columns=2), Quantile([0.1, 0.9])
    X, y = panel.generate_days(DAY_COUNT, 60, range(20, 30))
    updated = refit(get_panel_model(kind, panel, MAE()), X, y, interval_loss, extrapolate=True)
    np.testing.assert_allclose(
        leafrefit.coverage(y, predict(updated, X)).below, interval_loss.levels, atol=0.04
    )


# Mutation tests: each faulty replacement for `refit` must fail one of the tests above.


def refit_with_half_decay(model, X, y, loss, decay, **options):
    return leafrefit.refit(model, X, y, loss, decay=0.5 if decay == "auto" else decay, **options)


def refit_with_zero_decay(model, X, y, loss=None, extrapolate=False):
    return leafrefit.refit(model, X, y, loss, decay=0)


def calibrate_only(model, X, y, loss=None):
    return calibrate(model, X, y, loss)


def refit_on_second_half(model, X, y):
    return leafrefit.refit(model, X[len(y) // 2 :], y[len(y) // 2 :], extrapolate=True)


def refit_above_row_threshold(model, X, y, loss):
    return (refit_with_zero_decay if len(y) > 1800 else calibrate_only)(model, X, y, loss)


def refit_and_inflate(model, X, y):
    stored = read_model(leafrefit.refit(model, X, y))
    return stored.write_with_constraints(stored.ensemble.scale_and_shift(1.2), stored.loss)


def warn_and_extrapolate(model, X, y):
    leafrefit.refit(model, X, y)
    return leafrefit.refit(model, X, y, extrapolate=True)


def scale_to_target_mean(model, X, y):
    stored = read_model(model)
    return stored.write_with_constraints(
        stored.ensemble.scale_and_shift(y.mean() / model.predict(X).mean()), stored.loss
    )


CASES = [
    (refit_with_half_decay, test_large_leaves_are_exact_on_training_rows, None),
    (
        refit_on_second_half,
        test_refit_is_equivariant_to_order_sign_offset_and_units,
        "order",
        "all stores",
    ),
    (
        scale_to_target_mean,
        test_refit_is_equivariant_to_order_sign_offset_and_units,
        "offset",
        "all stores",
    ),
    (
        refit_above_row_threshold,
        test_loss_is_continuous_in_row_count,
        generate_heteroscedastic_data,
        Quantile(0.1),
    ),
    (refit_with_zero_decay, test_refit_on_same_distribution_preserves_loss, MAE()),
    (refit_and_inflate, test_refit_preserves_loss_of_absent_series, [29], 2),
    (warn_and_extrapolate, test_refit_preserves_loss_of_absent_series, [29], 3),
    (
        refit_with_zero_decay,
        test_hundred_refits_on_stationary_data_preserve_loss,
        "store",
        Quantile(0.9),
        30,
    ),
    (refit_with_zero_decay, test_refit_loss_recovers_after_batch_of_zero_targets, MAE(), "all"),
    (calibrate_only, test_refit_adapts_to_persistent_change, MAE(), "shape"),
    (scale_to_target_mean, test_refit_adapts_to_persistent_change, MAE(), "rise"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].__name__}-{case[1].__name__}")
def test_faulty_refit_fails_property_test(case, monkeypatch):
    faulty_refit, property_test, *arguments = case
    monkeypatch.setitem(globals(), "refit", faulty_refit)
    with pytest.raises(AssertionError):
        property_test(LGB if faulty_refit is refit_with_half_decay else "lightgbm", *arguments)
