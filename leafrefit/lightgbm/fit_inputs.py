"""The data given to the wrapper's `fit`, which LightGBM discards when it builds its Datasets."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import ArrayLike

from ..utils.validation import as_numbers, as_weights
from .data import UNROUNDED_LABELS, encode_categories
from .features import CategoryLists

# The arguments of `fit` that `encode_categories` derives from a table that it converts.
_FEATURE_OPTIONS = ("feature_name", "categorical_feature")


class FitInputs:
    """`arguments` holds what to pass to LightGBM's `fit`. Its Datasets are completed afterwards."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = dict(arguments)
        self._train_pair = (arguments["X"], arguments["y"])
        self._eval_pairs = _get_eval_pairs(arguments)
        # The placeholder Booster has one output, and would reject a score for each level.
        self._init_score = self.arguments.pop("init_score", None)
        self._eval_init_scores = _index_entries(self.arguments.pop("eval_init_score", None))
        eval_weights = _index_entries(arguments.get("eval_sample_weight")).values()
        for weight in [arguments.get("sample_weight"), *eval_weights]:
            if weight is not None:  # LightGBM would silently turn NaN into 0.
                as_weights(weight, len(weight))
        self._categories = self._encode_categories()

    def _encode_categories(self) -> CategoryLists | None:
        """Replace the tables whose categories LightGBM cannot read by matrices of codes."""
        arguments = self.arguments
        X = arguments["X"]
        options = {name: arguments.get(name, "auto") for name in _FEATURE_OPTIONS}
        reference = lightgbm.Dataset(X, **options)
        categories = encode_categories(reference)
        reference.pandas_categorical = categories
        arguments["X"] = reference.data
        arguments |= {name: getattr(reference, name) for name in _FEATURE_OPTIONS}
        if categories is None and hasattr(X, "iloc"):
            reference.pandas_categorical = [
                list(column.cat.categories) for _, column in X.select_dtypes("category").items()
            ]

        def encode_table(table: Any) -> object:
            if table is X:  # LightGBM recognises the training set by identity.
                return reference.data
            dataset = lightgbm.Dataset(table, reference=reference)
            encode_categories(dataset)
            return dataset.data

        tables = arguments.get("eval_X")
        if arguments.get("eval_set") is not None:
            arguments["eval_set"] = [(encode_table(table), y) for table, y in self._eval_pairs]
        elif isinstance(tables, tuple):
            arguments["eval_X"] = tuple(map(encode_table, tables))
        elif tables is not None:
            arguments["eval_X"] = encode_table(tables)
        return categories

    def restore_datasets(self, booster: lightgbm.Booster) -> list[lightgbm.Dataset]:
        """Restore the Datasets of LightGBM's Booster, and return one for each evaluation set."""
        train_set = booster.train_set
        separate_sets = iter(booster.valid_sets)
        train_X, train_y = self._train_pair
        train_set.pandas_categorical = self._categories or train_set.pandas_categorical
        _restore_dataset(train_set, train_X, train_y, self._init_score)
        valid_sets = []
        for index, (X, y) in enumerate(self._eval_pairs):
            if X is train_X and y is train_y:
                valid_sets.append(train_set)
            else:
                valid_sets.append(next(separate_sets))
                _restore_dataset(valid_sets[-1], X, y, self._eval_init_scores.get(index))
        return valid_sets


def _restore_dataset(
    dataset: lightgbm.Dataset, X: object, y: ArrayLike, init_score: ArrayLike | None
) -> None:
    dataset.data = X
    UNROUNDED_LABELS[dataset] = np.ravel(as_numbers(y, "y"))
    if init_score is not None:
        dataset.set_init_score(as_numbers(init_score, "init_score"))


def _get_eval_pairs(arguments: dict[str, Any]) -> list[tuple[object, ArrayLike]]:
    """Return each evaluation set's features and targets. LightGBM reports invalid arguments."""
    pairs = arguments.get("eval_set")
    if pairs is not None:
        return [pairs] if isinstance(pairs, tuple) else [(pair[0], pair[1]) for pair in pairs]
    X = arguments.get("eval_X")
    y: Any = arguments.get("eval_y")
    if isinstance(X, tuple) and isinstance(y, tuple):
        return list(zip(X, y, strict=False))
    return [] if X is None else [(X, y)]


def _index_entries[Entry](entries: Sequence[Entry] | dict[int, Entry] | None) -> dict[int, Entry]:
    return entries if isinstance(entries, dict) else dict(enumerate(entries or ()))
