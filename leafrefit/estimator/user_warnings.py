"""Warnings that point at the caller of `fit`."""

import os
import warnings


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning whose location is the first stack frame outside this package."""
    package_directory = os.path.dirname(__file__)
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(package_directory,))
