"""The entry point `refit`, which solves or adjusts a model's leaves and keeps its splits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from ..core.ensemble import TreeEnsemble
from ..interfaces.engine import read_model
from ..interfaces.target_transform import unwrap_with_targets
from ..interfaces.verification import verify_margins
from ..objectives.base import Loss
from ..utils.collective import LOCAL_COLLECTIVE, Collective
from ..utils.constraints import as_constraints
from ..utils.jit import interpret_loops_on_first_use
from ..utils.parallel import limit_engine_threads, resolve_thread_count
from .automatic_decay import RefitResult, change_link, refit_automatically
from .context import RefitContext, RowInputs, RowInputTuple, resolve_learning_rates
from .support_overlap import warn_of_withheld_change


def refit[Model](
    model: Model,
    X: object,
    y: ArrayLike,
    loss: Loss | str | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    base_margin: ArrayLike | None = None,
    loss_data: object = None,
    learning_rate: float | Sequence[float] | None = None,
    decay: float | Literal["auto"] = "auto",
    extrapolate: bool = False,
    monotone_constraints: object = None,
    missing: float | None = None,
    n_jobs: int | None = None,
) -> Model:
    """Return a model with the same splits, whose intercept and leaves minimise a loss on (X, y).

    Parameters
    ----------
    model : Booster or scikit-learn regressor of XGBoost or LightGBM, or LeafRefitRegressor
        It may be inside a fitted Pipeline, search or TransformedTargetRegressor.
        It is not modified.
    X : array, sparse matrix, table or DMatrix
        A table's columns and categories are matched by name. The estimator, like any in
        scikit-learn, also requires the columns in their training order.
    y : array-like of shape (rows,) or (rows, targets)
    loss : Loss or str, optional
        By default the model's. Several levels turn a model of one output into one with an
        output per level.
    sample_weight : array-like of shape (rows,), optional
    base_margin : array-like of shape (rows,) or (rows, outputs), optional
        Replaces the intercept, so predictions need it too. Under the log link it is the
        logarithm of an exposure.
    loss_data : table or mapping, optional
        The columns that the loss reads, with a row per target.
    learning_rate : float or sequence of float, optional
        One rate, or one per round. By default the model's, where it records or confirms it.
    decay : float or "auto", default "auto"
        The fraction of each old value to keep. "auto" applies only the statistically significant
        part of a correction, and moves to exact leaves as the row count approaches that of the
        training data.
    extrapolate : bool, default False
        Whether "auto" may change the predictions for rows unlike those given. Otherwise rows
        that cover only a part of the model change it little, and cannot change its level or link.
    monotone_constraints : sequence or mapping of -1, 0 and 1, optional
        By default the model's.
    missing : float, optional
        A value in X that marks a missing one. By default the one that the model records.
    n_jobs : int, optional
        By default the model's thread setting. Results do not depend on it.

    Returns
    -------
    object
        A new model of the same type.
    """
    inner_model, X, y, wrap_model = unwrap_with_targets(model, X, y, loss)
    row_inputs = RowInputs(X, y, sample_weight, base_margin, loss_data)
    options = (loss, learning_rate, decay, extrapolate, monotone_constraints, missing, n_jobs)
    with limit_engine_threads(n_jobs), interpret_loops_on_first_use():
        refitted, warning = refit_on_worker(LOCAL_COLLECTIVE, inner_model, row_inputs, *options)
    warn_of_withheld_change(warning)
    return cast(Model, wrap_model(refitted))


def refit_on_worker[Model](
    collective: Collective,
    model: Model,
    row_inputs: RowInputTuple,
    loss: Loss | str | None,
    learning_rate: float | Sequence[float] | None,
    decay: float | str,
    extrapolate: bool,
    monotone_constraints: object,
    missing: float | None,
    n_jobs: int | None,
) -> tuple[Model, str | None]:
    """Run `refit` on one worker's rows. `row_inputs` has the fields of `RowInputs`, in order.

    Returns the new model, and the warning about a withheld change if there is one.
    """
    _check_decay(decay, extrapolate)
    adapter = read_model(model, None if n_jobs is None else resolve_thread_count(n_jobs))
    learning_rates = resolve_learning_rates(adapter.ensemble, learning_rate)
    signs = adapter.get_constraints() if monotone_constraints is None else monotone_constraints
    constraints = as_constraints(signs, adapter.feature_names, adapter.feature_count)
    # decay=1 keeps every leaf value, so the updater must project only onto new constraints.
    keeps_values = decay == 1 and monotone_constraints is None
    context = RefitContext(
        adapter,
        RowInputs(*row_inputs),
        loss,
        missing,
        None if keeps_values else constraints,
        collective,
        drops_seen_rows=decay == "auto",
    )

    old_ensemble = replace(context.ensemble, learning_rates=learning_rates)
    if not isinstance(decay, str):
        result = _refit_with_fixed_decay(context, old_ensemble, decay)
    elif context.link != old_ensemble.link:
        result = change_link(context, old_ensemble, extrapolate)
    else:
        result = refit_automatically(context, old_ensemble, extrapolate, constraints)

    ensemble, offset = context.convert_for_storage(result.ensemble)
    refit_data = context.create_refit_data(result.init_factors)
    refitted = adapter.write_model(ensemble, context.loss, constraints, refit_data)
    if adapter.is_native_model:
        margins = result.margins
        if margins is None:
            margins = context.reset_margins(result.ensemble)
        verify_margins(
            ensemble,
            context.matrix,
            margins,
            context.targets.base_margin,
            offset,
            adapter.precision,
            partial(adapter.predict_margins, refitted),
        )
    return refitted, result.warning


def _check_decay(decay: object, extrapolate: bool) -> None:
    if decay == "auto":
        return
    if not (isinstance(decay, Real) and 0 <= float(decay) <= 1):
        raise ValueError(f'decay must be "auto" or a number from 0 to 1; got {decay!r}')
    if extrapolate:
        raise ValueError(
            'extrapolate=True requires decay="auto", since a fixed decay withholds no change; '
            f"got decay={decay!r}"
        )


def _refit_with_fixed_decay(
    context: RefitContext, old_ensemble: TreeEnsemble, decay: float
) -> RefitResult:
    if decay != 1:
        context.check_not_pruned(f"decay={decay!r}")
    if context.link != old_ensemble.link:
        if decay != 0:
            raise ValueError(
                f"decay must be 0 or 'auto' when the loss has another link ({context.link.name!r}) "
                f"than the model ({old_ensemble.link.name!r}); got {decay!r}"
            )
        old_ensemble = replace(old_ensemble.scale_and_shift(0.0), link=context.link)
    solved = context.solve_leaves(old_ensemble, decay)
    return RefitResult(solved.ensemble, np.ones(old_ensemble.output_count), solved.margins)
