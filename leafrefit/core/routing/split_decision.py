"""The decision rule of one split, which every router uses."""

from typing import Any

import numpy as np

from ...utils.jit import kernel
from ...utils.validation import Array


@kernel
def select_child(split: Any, category_bits: Array, value: float) -> Any:
    """Return the uint32 node index of the child that `value` goes to.

    `split` is a numba record of dtype `SPLIT`, whose attributes have no static type.
    """
    goes_first = value <= split.threshold
    if len(category_bits):
        is_code = (
            split.is_categorical & (value > split.threshold) & (value < 32.0 * split.bits_words)
        )
        code = np.uint64(np.int64(value if is_code else 0.0))
        word = category_bits[np.uint64(split.bits_start + (code >> np.uint64(5)))]
        is_listed = is_code & np.bool_((word >> (code & np.uint64(31))) & np.uint64(1))
        goes_first = is_listed | (goes_first & ~split.is_categorical)
    is_present = abs(value) > split.zero_threshold  # False for NaN.
    goes_first = (is_present & goes_first) | (~is_present & split.missing_goes_first)
    return split.children[np.uint64(~goes_first)]
