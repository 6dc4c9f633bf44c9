"""Import errors and import hooks for optional dependencies."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Add the install command for `extra` to a `ModuleNotFoundError` raised in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. Install it with: pip install 'leafrefit[{extra}]', or from a checkout of "
            f"leafrefit with: pip install '.[{extra}]'",
            name=error.name,
        ) from error


def call_after_import(module_name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback(module)` once `module_name` is imported, without triggering the import."""
    if module_name in sys.modules:
        callback(sys.modules[module_name])
        return

    def find_spec(
        fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != module_name:
            return None
        spec = PathFinder.find_spec(module_name, path)
        if spec is None or spec.loader is None:
            return spec
        original_exec_module = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            original_exec_module(module)
            callback(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec

    sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))
