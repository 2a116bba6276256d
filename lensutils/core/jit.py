"""Numba compilation with a disk cache that tracks callees and constants in other files."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache


def jit(**options: Any) -> Callable[[Callable], Any]:
    """Return `numba.njit(cache=True, **options)`, with dependency tracking.

    Numba invalidates a cached function only when its own file changes, although the machine code
    contains its callees and the values of global constants.
    """

    def decorate(function: Callable) -> Any:
        dispatcher: Any = numba.njit(**options)(function)
        if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            dispatcher._cache = _DependencyCache(function)
        return dispatcher

    return decorate


class _DependencyCache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> tuple:
        content = b"".join(sorted(set(_collect_dependencies(self._py_func, set()))))
        return (*super()._index_key(signature, codegen), hashlib.sha256(content).hexdigest())


def _collect_dependencies(function: Any, visited: set) -> Iterator[bytes]:
    """Yield the source files and the constants that `function` uses, recursively."""
    if function in visited:
        return
    visited.add(function)
    yield Path(function.__code__.co_filename).read_bytes()
    names = set(_collect_names(function.__code__))
    package = function.__module__.partition(".")[0]
    namespaces = [function.__globals__]
    for value in map(function.__globals__.get, names):
        if isinstance(value, ModuleType) and value.__name__.startswith(f"{package}."):
            namespaces.append(vars(value))
    for namespace in namespaces:
        for name in names & namespace.keys():
            value = namespace[name]
            callee = getattr(value, "__wrapped__", None)  # of a jitted function or an intrinsic
            if inspect.isfunction(callee):
                yield from _collect_dependencies(callee, visited)
            elif isinstance(value, np.ndarray):
                yield name.encode() + value.tobytes()
            elif isinstance(value, int | float | complex | str | tuple | np.generic):
                yield f"{name}={value!r}".encode()


def _collect_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _collect_names(constant)
