"""Argument handling that the drop-in functions and classes of both engines share."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..objectives import Loss, Quantile
from ..utils.validation import Columns, as_columns, take_columns

# Keywords that the drop-in `fit` adds to the engine's signature. Only exact leaves use them.
_LOSS_DATA_KEYWORDS = ("loss_data", "eval_loss_data")


class ReportedParams(dict[str, object]):
    """The caller's parameters, for experiment trackers that wrap an engine's `train`.

    The engine builds a Booster of its own, which a callback replaces before the first round. That
    Booster would reject a Loss, so the engine's copy of these holds `placeholder_params` instead.
    """

    def __init__(
        self, params: Mapping[str, object], placeholder_params: Mapping[str, object]
    ) -> None:
        super().__init__(params)
        self._placeholder_params = placeholder_params

    def copy(self) -> dict[str, object]:
        return dict(self._placeholder_params)

    def __deepcopy__(self, memo: object) -> dict[str, object]:
        return self.copy()


@contextmanager
def override_attributes(instance: object, **overrides: object) -> Iterator[None]:
    """Set attributes of one instance, and restore them on exit. Its class is not modified."""
    attributes = vars(instance)
    originals = {name: attributes[name] for name in overrides.keys() & attributes.keys()}
    attributes.update(overrides)
    try:
        yield
    finally:
        for name in overrides:
            attributes.pop(name, None)
        attributes.update(originals)


def check_engine_uses(engine: ModuleType, function: Callable[..., object], *names: str) -> None:
    """Raise unless `function` refers to each of `names`, which leafrefit overrides or reads."""
    function = inspect.unwrap(function)
    unused_names = sorted(set(names) - set(function.__code__.co_names))
    if unused_names:
        raise ImportError(
            f"{engine.__name__} {engine.__version__} is not supported: expected "
            f"{function.__qualname__} to use {list(names)}, but it does not use {unused_names}"
        )


def check_native_arguments(grow_fraction: float = 1.0, **tables: object) -> None:
    """Raise if an argument that requires exact leaves is given with a native objective."""
    names = [name for name in _LOSS_DATA_KEYWORDS if tables.get(name) is not None]
    if grow_fraction != 1:
        names.append(f"grow_fraction={grow_fraction!r}")
    if names:
        raise ValueError(
            f"{names[0]} needs an objective with exact leaves, such as MAE(); got an objective "
            "that the engine trains natively"
        )


def delegate_to_native[Function: Callable[..., object]](
    engine: ModuleType, has_exact_leaves: Callable[..., bool]
) -> Callable[[Function], Function]:
    """Return a decorator that forwards calls to the engine's function of the same name.

    A call is not forwarded if `has_exact_leaves` returns True for its arguments.
    """

    def decorate_function(function: Function) -> Function:
        signature = inspect.signature(function)

        @wraps(function)
        def dispatch_call(*args: object, **kwargs: object) -> object:
            arguments = signature.bind(*args, **kwargs).arguments
            if has_exact_leaves(**arguments):
                return function(**arguments)
            grow_fraction = arguments.pop("grow_fraction", 1)
            loss_data = arguments.pop("loss_data", None)
            check_native_arguments(grow_fraction, loss_data=loss_data)
            # Looked up on each call, because experiment trackers replace it.
            return getattr(engine, function.__name__)(**arguments)

        return cast(Function, dispatch_call)

    return decorate_function


def check_levels(loss: Quantile, levels: ArrayLike, name: str) -> None:
    """Raise unless `levels`, the value of the engine's parameter `name`, equals `loss.levels`."""
    if np.size(levels) != len(loss.levels) or not np.allclose(np.array(levels, float), loss.levels):
        raise ValueError(
            f"{name} must be omitted or equal the levels of the objective {loss!r}; got {levels!s}"
        )


class FoldLossData:
    """Splits the `loss_data` of `cv` among the data sets of a fold."""

    def __init__(self, loss_data: object, dataset: object, row_count: int) -> None:
        if isinstance(loss_data, dict):  # It may map `dataset` to its table.
            loss_data = loss_data.get(dataset, loss_data)
        self._loss_data = loss_data
        self._row_count = row_count

    def split_by_dataset[Dataset](
        self, loss: Loss, datasets: Iterable[Dataset], row_indices: Iterable[ArrayLike]
    ) -> dict[Dataset, Columns]:
        """Return the columns that `loss` reads, at the row indices of each data set."""
        columns = as_columns(self._loss_data, loss.get_loss_specs()[0].columns, self._row_count)
        return {
            dataset: take_columns(columns, np.asarray(indices))
            for dataset, indices in zip(datasets, row_indices, strict=True)
        }


def extend_fit_signature(native_fit: Callable[..., object]) -> inspect.Signature:
    """Return the signature with the `loss_data` keywords, for scikit-learn's metadata routing."""
    signature = inspect.signature(native_fit)
    extra_parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in _LOSS_DATA_KEYWORDS
    ]
    return signature.replace(parameters=[*signature.parameters.values(), *extra_parameters])


def copy_eval_targets(arguments: dict[str, Any], eval_loss_data: object) -> dict[str, Any]:
    """Return the arguments of `fit`, with copies of the evaluation targets.

    The engines reuse the training data set for identical objects, which would also reuse its
    `loss_data`.
    """
    if eval_loss_data is None:
        return arguments
    if not isinstance(eval_loss_data, list | tuple):
        raise ValueError(
            "eval_loss_data must be a list with a table for each evaluation set; got "
            f"{type(eval_loss_data).__name__}"
        )
    arguments = dict(arguments)
    if "eval_y" in arguments:
        arguments["eval_y"] = copy.deepcopy(arguments["eval_y"])
    if eval_set := arguments.get("eval_set"):
        is_single_pair = isinstance(eval_set, tuple) and not isinstance(eval_set[0], tuple)
        pairs = [eval_set] if is_single_pair else eval_set
        arguments["eval_set"] = [(X, copy.copy(y)) for X, y in pairs]
    return arguments


def map_loss_data_to_datasets[Dataset](
    train_set: Dataset,
    eval_sets: Sequence[Dataset],
    loss_data: object,
    eval_loss_data: Any,
) -> dict[Dataset, object]:
    """Convert the `loss_data` and `eval_loss_data` of `fit` to the mapping that `train` takes."""
    eval_tables: Sequence[object] = eval_loss_data or []
    has_validation_set = any(dataset is not train_set for dataset in eval_sets)
    expects_tables = eval_loss_data is not None or (loss_data is not None and has_validation_set)
    if expects_tables and len(eval_tables) != len(eval_sets):
        raise ValueError(
            "eval_loss_data must be a list with a table for each evaluation set; got "
            f"{len(eval_tables)} table(s) for {len(eval_sets)} set(s)"
        )
    return dict(zip(eval_sets, eval_tables, strict=False)) | {train_set: loss_data}
