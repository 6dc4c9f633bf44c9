"""The categories that a model was trained with, and their codes."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_matrix

from .compat import STORES_CATEGORIES, get_category_name_bytes
from .serialization import ModelFile

# The labels of each categorical feature in order of code, by feature index.
type Categories = dict[int, list[object]]

# The code of a label that the model was not trained with. Valid codes are non-negative.
UNSEEN_CODE = -1.0
# XGBoost before 3.1 stores no categories, so the estimator stores them in this attribute.
_CATEGORIES_ATTRIBUTE = "leafrefit_categories"


def read_categories(model_file: ModelFile) -> Categories:
    """Return the stored labels. Text that XGBoost stored is bytes: see `decode_labels`."""
    if _CATEGORIES_ATTRIBUTE in model_file.attributes:
        recorded = json.loads(model_file.attributes[_CATEGORIES_ATTRIBUTE])
        return {int(feature): labels for feature, labels in recorded.items()}
    categories: Categories = {}
    for feature, encoding in enumerate(model_file.category_encodings):
        if "type" in encoding:
            values = np.asarray(encoding["values"])
            # The file holds every integer as signed. An even `type` denotes an unsigned one.
            if encoding["type"] % 2 == 0:
                values = values.view(values.dtype.str.replace("i", "u"))
            categories[feature] = values.tolist()
        elif len(encoding["offsets"]):
            text = get_category_name_bytes(encoding)
            categories[feature] = [
                text[start:stop] for start, stop in pairwise(encoding["offsets"])
            ]
    return categories


def decode_labels(stored_labels: list[object], input_labels: list[object]) -> list[object]:
    """Return one feature's stored labels in a form that compares equal to a table's."""
    encoded_labels = [label for label in stored_labels if isinstance(label, bytes)]
    if not encoded_labels:
        return stored_labels
    # Up to 3.2, labels are sliced at character offsets instead of byte offsets, which corrupts all
    # that follow a non-ASCII one. The same labels in the same order are corrupted identically.
    input_texts = [str(label) for label in input_labels]
    lengths_match = list(map(len, input_texts)) == list(map(len, encoded_labels))
    if lengths_match and "".join(input_texts).encode().startswith(b"".join(encoded_labels)):
        return input_labels
    try:
        return [label.decode() for label in encoded_labels]
    except UnicodeDecodeError:
        raise ValueError(
            "the categories of X must be in the order used for training, because XGBoost up to 3.2 "
            f"corrupts non-ASCII category names; got {input_labels[:10]}"
        ) from None


def convert_to_storable_labels(labels: Sequence[object]) -> list[object]:
    """Convert labels to text unless all are integers: XGBoost stores no other type."""
    if all(type(label) is int for label in labels):
        return list(labels)
    return [str(label) for label in labels]


def create_category_attributes(categories: Mapping[int, Sequence[object]]) -> dict[str, str]:
    """Return the model attributes that store the categories, unless XGBoost stores them itself."""
    if STORES_CATEGORIES or not categories:
        return {}
    storable = {index: convert_to_storable_labels(labels) for index, labels in categories.items()}
    return {_CATEGORIES_ATTRIBUTE: json.dumps(storable)}


def have_compatible_categories(first: ModelFile, second: ModelFile) -> bool:
    """Return whether two models store the same categories, or either stores none."""
    first_categories = read_categories(first)
    second_categories = read_categories(second)
    return not first_categories or not second_categories or first_categories == second_categories


def recode_categories(
    matrix: csr_matrix, input_categories: Categories, model_categories: Categories
) -> None:
    """Replace the input's category codes in `matrix` with the model's, in place."""
    for feature in input_categories.keys() & model_categories.keys():
        if input_categories[feature] == model_categories[feature]:
            continue
        model_labels = decode_labels(model_categories[feature], [])
        input_labels = decode_labels(input_categories[feature], [])
        codes_by_label = {label: code for code, label in enumerate(model_labels)}
        model_codes = np.array([codes_by_label.get(label, UNSEEN_CODE) for label in input_labels])
        entry_indices = np.flatnonzero(matrix.indices == feature)
        input_codes = matrix.data[entry_indices].astype(np.intp)
        matrix.data[entry_indices] = model_codes[input_codes]
        unseen_codes = input_codes[matrix.data[entry_indices] == UNSEEN_CODE]
        if len(unseen_codes):
            raise ValueError(
                f"feature {feature} must have only the model's categories; "
                f"got {input_labels[unseen_codes[0]]!r}, which is unseen in training"
            )
