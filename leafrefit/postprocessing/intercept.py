"""The constant prediction that minimises a loss."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.solvers import LeafSolver
from ..core.target_data import TargetData
from ..objectives.base import Loss
from ..objectives.registry import as_loss
from ..utils.collective import get_active_collective
from ..utils.parallel import resolve_thread_count
from ..utils.validation import as_numbers


# The return type depends on the shape of y, so a union would force every caller to narrow it.
def intercept(
    y: ArrayLike,
    loss: Loss | str,
    *,
    sample_weight: ArrayLike | None = None,
    loss_data: object = None,
) -> Any:
    """Return the constant prediction that minimises a loss.

    Parameters
    ----------
    y : array-like of shape (rows,) or (rows, targets)
    loss : Loss or str
    sample_weight : array-like of shape (rows,), optional
    loss_data : table or mapping, optional
        The columns that the loss reads, with a row per target.

    Returns
    -------
    float or list of float
        In the units of y, whatever the link. A list has one value per level or target.
    """
    collective = get_active_collective()
    with collective.propagate_failures():
        loss_specs = as_loss(loss).get_loss_specs()
        y = as_numbers(y, "y")
        targets = TargetData.from_arrays(len(y), y, sample_weight, collective=collective)
        targets = targets.with_loss_data(loss_data, loss_specs)
        output_count = max(targets.target_count, len(loss_specs))
        solver = LeafSolver(loss_specs, targets, output_count, resolve_thread_count(None))
        margins = [solver.solve_shift(output, np.zeros(len(y))) for output in range(output_count)]
    predictions = loss_specs[0].link.to_prediction(np.array(margins)).tolist()
    return predictions if output_count > 1 else predictions[0]
