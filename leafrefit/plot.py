"""Plots of quantile models. Each draws on `ax`, or a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .inference import metrics
from .inference.distribution import Distribution
from .objectives import Quantile
from .objectives.base import sort_levels
from .postprocessing.audit import LeafAudit
from .utils.optional_dependencies import require_extra
from .utils.validation import Array, as_numbers

with require_extra("plot"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes

# Maximum number of curves in one plot. More cannot be told apart, and are slow to draw.
_MAX_LINE_COUNT = 200


def _get_axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _escape_text(text: object) -> str:
    """Text that matplotlib will not read as mathematics, nor hide for a leading underscore."""
    escaped = str(text).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if escaped.startswith("_") else escaped


def _check_prediction(
    prediction: ArrayLike, levels: Quantile | Sequence[float] | float, row_count: int
) -> tuple[Array, tuple[float, ...]]:
    levels = (levels if isinstance(levels, Quantile) else Quantile(levels)).levels
    columns = as_numbers(prediction, "prediction", row_count).reshape(row_count, -1)
    if columns.shape[1] != len(levels):
        raise ValueError(f"prediction has {columns.shape[1]} columns for {len(levels)} levels")
    return columns, levels


def coverage(
    y: ArrayLike,
    prediction: ArrayLike,
    levels: Quantile | Sequence[float] | float,
    *,
    sample_weight: ArrayLike | None = None,
    by: ArrayLike | None = None,
    label: str = "model",
    ax: Axes | None = None,
) -> Axes:
    """Plot nominal against observed coverage.

    A bar spans P(y < q) to P(y <= q), where ties part them.

    Parameters
    ----------
    y, prediction, sample_weight, by
        As for `leafrefit.coverage`. With `by`, each group has a line.
    levels : Quantile, float or sequence of float
        The level of each column of `prediction`.
    label : str, default "model"
        The line's name, when there are no groups.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    columns, nominal = _check_prediction(prediction, levels, len(as_numbers(y, "y")))
    observed_coverage = metrics.coverage(y, columns, sample_weight=sample_weight, by=by)
    lines = {label: observed_coverage} if by is None else observed_coverage
    if len(lines) > _MAX_LINE_COUNT:
        raise ValueError(
            f"by has {len(lines)} groups, but a plot takes {_MAX_LINE_COUNT}: band them"
        )
    ax = _get_axes(ax)
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1, label="perfect")
    for name, fractions in lines.items():
        below, at_or_below = np.reshape(fractions, (2, -1))
        middle, half = (below + at_or_below) / 2, (at_or_below - below) / 2
        ax.errorbar(nominal, middle, half, marker="o", markersize=4, label=_escape_text(name))
    ax.set(xlabel="nominal level", ylabel="observed coverage", xlim=(0, 1), ylim=(0, 1), aspect=1)
    ax.legend(loc="upper left")
    return ax


def bands(
    x: ArrayLike,
    prediction: ArrayLike,
    levels: Quantile | Sequence[float] | float,
    *,
    y: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot nested bands between the outer pairs of levels.

    Parameters
    ----------
    x : array-like of shape (rows,)
        The position of each row, such as its date.
    prediction : array-like of shape (rows,) or (rows, levels)
    levels : Quantile, float or sequence of float
        The level of each column of `prediction`.
    y : array-like of shape (rows,), optional
        Targets, which are drawn as points.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    order = np.argsort(np.asarray(x), kind="stable")
    positions = np.asarray(x)[order]
    columns, nominal = _check_prediction(prediction, levels, len(positions))
    columns = sort_levels(columns[order])
    interval_count = len(nominal) // 2
    ax = _get_axes(ax)
    for outer in range(interval_count):
        label = f"{100 * nominal[outer]:g}% to {100 * nominal[-1 - outer]:g}%"
        colour = pyplot.get_cmap("Blues")(0.2 + 0.4 * outer / interval_count)
        ax.fill_between(
            positions,
            columns[:, outer],
            columns[:, -1 - outer],
            color=colour,
            linewidth=0,
            label=label,
        )
    if len(nominal) % 2:
        label = f"{100 * nominal[interval_count]:g}%"
        ax.plot(positions, columns[:, interval_count], color="navy", linewidth=1.2, label=label)
    if y is not None:
        observed = as_numbers(y, "y", len(positions))[order]
        ax.scatter(positions, observed, s=5, color="0.2", linewidths=0, label="observed")
    ax.set_xlabel(_escape_text(getattr(x, "name", None) or "x"))
    ax.set_ylabel(_escape_text(getattr(y, "name", None) or "prediction"))
    ax.legend()
    return ax


def distribution(
    predicted: Distribution, rows: Sequence[int] = (0,), *, ax: Axes | None = None
) -> Axes:
    """Plot the probability of exceeding each value, for some rows.

    Parameters
    ----------
    predicted : Distribution
        The result of `leafrefit.distribution`.
    rows : sequence of int, default (0,)
        The positions of the rows to draw. Dots mark the model's own levels.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if len(rows) > _MAX_LINE_COUNT:
        raise ValueError(f"{len(rows)} rows are given, but a plot takes {_MAX_LINE_COUNT}")
    chosen = predicted.take_rows(list(rows))
    ax, levels = _get_axes(ax), np.union1d(np.linspace(0.005, 0.995, 199), predicted.levels)
    for row, curve, dots in zip(rows, chosen.ppf(levels[:, None]).T, chosen.quantiles, strict=True):
        (line,) = ax.plot(curve, 1 - levels, label=f"row {row}")
        ax.scatter(dots, 1 - predicted.levels, s=12, color=line.get_color())
    ax.set(xlabel="value", ylabel="probability of exceeding it", ylim=(0, 1))
    ax.legend()
    return ax


def leaf_audit(audit: LeafAudit, *, ax: Axes | None = None) -> Axes:
    """Plot each non-empty leaf's stored value against its exact value.

    Parameters
    ----------
    audit : LeafAudit
        The result of `leafrefit.audit_leaves`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    columns = audit.columns
    is_inexact = ~audit.is_exact & (columns["row_count"] > 0)
    is_small = columns["shrinkage_factor"] < 1
    groups = {
        "not exact, enough rows": (is_inexact & ~is_small, "tab:red"),
        "not exact, few rows": (is_inexact & is_small, "tab:orange"),
        "exact": (audit.is_exact, "tab:blue"),
    }
    ax = _get_axes(ax)
    ax.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1)
    for name, (is_member, color) in groups.items():
        values = columns["exact_value"][is_member], columns["stored_value"][is_member]
        label = f"{name} ({is_member.sum():,})"
        ax.scatter(*values, s=8, color=color, alpha=0.6, linewidths=0, label=label)
    title = f"{audit.exact_fraction:.1%} of the leaves are exact"
    ax.set(xlabel="exact value", ylabel="stored value", title=title)
    ax.legend(loc="upper left")
    return ax


def learning_curves(history: Any, *, ax: Axes | None = None) -> Axes:
    """Plot each metric by round.

    Parameters
    ----------
    history : dict or fitted estimator
        An `evals_result` dictionary, or anything that has one as `evals_result_`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    curves: Mapping[str, Mapping[str, Sequence[float]]] = getattr(history, "evals_result_", history)
    if not curves:
        raise ValueError("there are no learning curves: train with an evaluation set")
    ax = _get_axes(ax)
    for data_name, curves_by_metric in curves.items():
        for metric, values in curves_by_metric.items():
            ax.plot(range(1, len(values) + 1), values, label=_escape_text(f"{data_name}: {metric}"))
    ax.set(xlabel="round", ylabel="loss")
    ax.legend()
    return ax
