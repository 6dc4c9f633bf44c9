"""The entry point `prune_trees`."""

from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ...core.ensemble import TreeEnsemble
from ...core.solvers.monotone import project_ensemble
from ...interfaces.engine import read_model
from ...interfaces.model_adapter import ModelAdapter
from ...interfaces.target_transform import unwrap_with_targets
from ...objectives.base import Loss, UnrecordedLoss, with_default_link
from ...objectives.registry import as_loss
from ...utils.constraints import as_constraints
from ...utils.eval_sets import parse_eval_sets
from ...utils.parallel import limit_engine_threads, resolve_thread_count
from ...utils.validation import Array
from ..context import RefitContext, RowInputs
from .pruner import Pruner
from .size_search import find_smallest_ensemble

# Seconds after which the progress appears, so that short calls print nothing.
_PROGRESS_DELAY = 2.0


def prune_trees[Model](
    model: Model,
    X: object,
    n_estimators: int | None = None,
    *,
    eval_set: object = None,
    max_loss_increase: float = 0.01,
    loss: Loss | str | None = None,
    sample_weight: ArrayLike | None = None,
    base_margin: ArrayLike | None = None,
    monotone_constraints: object = None,
    missing: float | None = None,
    n_jobs: int | None = None,
    random_state: int | np.random.Generator | np.random.RandomState | None = 0,
    verbose: bool = True,
) -> Model:
    """Return a model with a subset of the trees, whose leaves reproduce the predictions on X.

    Parameters
    ----------
    model : Booster or scikit-learn regressor of XGBoost or LightGBM, or LeafRefitRegressor
        It may be inside a fitted Pipeline, search or TransformedTargetRegressor.
        It is not modified.
    X : array, sparse matrix, table or DMatrix
        Rows that cover the model, usually the training rows. No targets are needed.
    n_estimators : int, optional
        The number of rounds to keep. Pass either this or `eval_set`.
    eval_set : tuple or dict, optional
        Rows that the model was not trained on: (X, y), (X, y, sample_weight), or a dict that may
        also have "base_margin" and "loss_data". They decide only the number of rounds.
    max_loss_increase : float, default 0.01
        The largest relative increase in the loss on `eval_set`.
    loss : Loss or str, optional
        The loss on `eval_set`, by default the model's. A model that records no loss gets this one.
    sample_weight, base_margin : array-like, optional
        Of the rows of X, as for `refit`.
    monotone_constraints, missing, n_jobs
        As for `refit`.
    random_state : int, Generator, RandomState or None, default 0
        Seeds the sample of the rows and the synthetic rows.
    verbose : bool, default True
        Whether to show progress on standard error after two seconds.

    Returns
    -------
    object
        A new model of the same type.
    """
    from tqdm.auto import tqdm  # In a notebook, this import loads widgets.

    _check_size_arguments(n_estimators, eval_set, max_loss_increase)
    inner_model, inner_X, _, wrap_model = unwrap_with_targets(model, X, None, loss)
    thread_count = None if n_jobs is None else resolve_thread_count(n_jobs)
    progress_options: dict[str, Any] = {"delay": _PROGRESS_DELAY, "disable": not verbose}
    with (
        limit_engine_threads(n_jobs),
        tqdm(desc="pruning", unit=" steps", **progress_options) as progress_bar,
    ):
        adapter = read_model(inner_model, thread_count)
        recorded_loss = _resolve_loss(adapter, loss)
        signs = adapter.get_constraints() if monotone_constraints is None else monotone_constraints
        constraints = as_constraints(signs, adapter.feature_names, adapter.feature_count)
        original = adapter.ensemble.truncate_rounds(adapter.prediction_round_count)
        _check_round_count(original, n_estimators)
        sample_weight, base_margin = adapter.get_weight_and_margin(
            inner_X, sample_weight, base_margin
        )
        if n_estimators is None:
            context = _create_eval_context(model, adapter, eval_set, loss, missing, base_margin)
        pruner = Pruner(
            adapter,
            original,
            inner_X,
            sample_weight,
            base_margin,
            missing,
            constraints,
            np.random.default_rng(random_state),
            progress_bar.update,
        )
        if n_estimators is None:
            ensemble = find_smallest_ensemble(context, original, pruner.prune, max_loss_increase)
            if ensemble is original and monotone_constraints is not None:
                _check_is_monotone(original, constraints)
        else:
            ensemble = pruner.prune(int(n_estimators))
        pruner.check_row_count(ensemble)
        pruned = adapter.write_model(ensemble, recorded_loss, constraints)
        if adapter.is_native_model:
            pruner.verify_model(ensemble, partial(adapter.predict_margins, pruned))
    return cast(Model, wrap_model(pruned))


def _check_size_arguments(
    n_estimators: object, eval_set: object, max_loss_increase: object
) -> None:
    if (n_estimators is None) == (eval_set is None):
        received = "neither" if n_estimators is None else "both"
        raise ValueError(f"pass exactly one of n_estimators and eval_set; got {received}")
    is_count = isinstance(n_estimators, Integral) and not isinstance(n_estimators, bool)
    if n_estimators is not None and not is_count:
        received = repr(n_estimators) if np.isscalar(n_estimators) else type(n_estimators).__name__
        raise TypeError(f"n_estimators must be an integer; got {received}")
    if not (isinstance(max_loss_increase, Real) and 0 <= float(max_loss_increase) < np.inf):
        raise ValueError(
            f"max_loss_increase must be a finite number of at least 0; got {max_loss_increase!r}"
        )


def _check_round_count(original: TreeEnsemble, n_estimators: int | None) -> None:
    if not original.round_count:
        raise ValueError("model must have at least one tree; got a model without trees")
    if n_estimators is not None and not 1 <= n_estimators <= original.round_count:
        raise ValueError(
            f"n_estimators must be from 1 to {original.round_count}, the number of rounds that the "
            f"model predicts with; got {n_estimators}"
        )


def _check_is_monotone(original: TreeEnsemble, constraints: Array | None) -> None:
    """The search falls back on the original, whose leaves may violate new constraints."""
    projected = replace(original, values=original.values.copy())
    if constraints is not None:
        project_ensemble(projected, np.ones(len(original.values)), constraints)
    if not np.array_equal(projected.values, original.values):
        raise ValueError(
            "no number of rounds satisfies both monotone_constraints and max_loss_increase; got "
            "constraints that the model violates. Pass n_estimators, or a larger max_loss_increase"
        )


def _resolve_loss(adapter: ModelAdapter, loss: Loss | str | None) -> Loss:
    """Return the loss to record. Pruning keeps the predictions, so their meaning cannot change."""
    link = adapter.ensemble.link
    if loss is None:
        return adapter.loss or with_default_link(UnrecordedLoss(), link)
    loss = with_default_link(as_loss(loss), link)
    loss_specs = loss.get_loss_specs()
    output_count = adapter.ensemble.output_count
    level_counts = {len(adapter.loss.get_loss_specs())} if adapter.loss else {1, output_count}
    if loss_specs[0].link != link or len(loss_specs) not in level_counts:
        raise ValueError(
            f"loss must have the model's link ({link.name!r}) and number of levels "
            f"({max(level_counts)}); got {loss!r}"
        )
    return adapter.loss or loss


def _create_eval_context(
    model: object,
    adapter: ModelAdapter,
    eval_set: object,
    loss: Loss | str | None,
    missing: float | None,
    base_margin: ArrayLike | None,
) -> RefitContext:
    eval_sets = parse_eval_sets(eval_set)
    if len(eval_sets) != 1:
        raise ValueError(f"eval_set must be one set of rows; got {len(eval_sets)}")
    inputs = eval_sets[0]
    _, X, y, _ = unwrap_with_targets(model, inputs["X"], inputs["y"], loss)
    optional_inputs = map(inputs.get, ("sample_weight", "base_margin", "loss_data"))
    context = RefitContext(adapter, RowInputs(X, y, *optional_inputs), loss, missing)
    if base_margin is not None and context.targets.base_margin is None:
        raise ValueError(
            "eval_set needs a base margin, since X has one; got none. Pass "
            'eval_set={"X": ..., "y": ..., "base_margin": ...}'
        )
    return context
