"""Hashes a kernel as it was imported: its bytecode, and every function and constant it reaches.

Source files are not read, so editing one while a process runs cannot file old code under a new
key, and editing a comment recompiles nothing.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from inspect import CO_HAS_DOCSTRING
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any, NamedTuple

import numpy as np

Function = Callable[..., Any]
_LITERAL_TYPES = (int, float, complex, str, bytes, slice, range, np.generic, np.dtype)


class Declaration(NamedTuple):
    """What is compiled for a decorated function, and with which Numba options."""

    body: Function
    options: dict[str, Any]


DECLARATIONS: dict[Function, Declaration] = {}


def compute_fingerprint(*values: object) -> str:
    """Return a hash of `values` and of everything in this package that they refer to."""
    return hashlib.sha256(repr(_describe_value(values, set())).encode()).hexdigest()


def _describe_value(value: Any, visited: set[object]) -> object:
    """Return nested literals whose `repr` is the same in every process."""
    if isinstance(value, _LITERAL_TYPES):
        return repr(value)
    if isinstance(value, tuple | list):
        return [_describe_value(member, visited) for member in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, dict):
        return _describe_value(list(value.items()), visited)
    if isinstance(value, np.ndarray):
        return repr(value.dtype), value.shape, value.tobytes()
    if isinstance(value, partial):
        return _describe_value((value.func, value.args, value.keywords), visited)
    if isinstance(value, CodeType):
        constants = _describe_value(
            value.co_consts[bool(value.co_flags & CO_HAS_DOCSTRING) :], visited
        )
        parameters = value.co_varnames[: value.co_argcount]
        return value.co_code, value.co_exceptiontable, value.co_names, parameters, constants
    if isinstance(value, FunctionType | type):
        name = value.__module__, value.__qualname__
        if value in visited or not value.__module__.startswith("polars_mine."):
            return name
        visited.add(value)
        return name, _describe_value(_list_dependencies(value), visited)
    if isinstance(value, classmethod | staticmethod):
        return _describe_value(value.__func__, visited)
    if isinstance(value, property):
        return _describe_value(value.fget, visited)
    return None


def _list_dependencies(definition: Any) -> list[object]:
    if isinstance(definition, type):
        if hasattr(definition, "_fields"):  # Numba reads nothing else of a named tuple
            return [vars(definition).get("_fields"), vars(definition).get("_field_defaults")]
        members = vars(definition).items()
        return [item for item in members if item[0][:2] != "__" or callable(item[1])]
    function, options = DECLARATIONS.get(definition, Declaration(definition, {}))
    names = list(dict.fromkeys(_iter_global_names(function.__code__)))
    dependencies: list[object] = [function.__code__, options]
    dependencies += [function.__defaults__, function.__kwdefaults__]
    dependencies += [cell.cell_contents for cell in function.__closure__ or ()]
    for value in map(function.__globals__.get, names):
        if isinstance(value, ModuleType) and value.__name__.startswith("polars_mine."):
            dependencies += [vars(value).get(name) for name in names]
        elif not isinstance(value, ModuleType | LazyImportType):
            dependencies.append(value)
    return dependencies


def _iter_global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)
