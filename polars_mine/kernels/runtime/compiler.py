"""The one module that imports Numba: compile options, and the link to the cache on disk.

It builds on Numba's private classes, so pyproject.toml pins Numba to the tested minor version.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import parse_assembly
from numba import types
from numba.core import caching, codegen, serialize
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, overload, type_callable

from polars_mine.kernels.runtime import cache
from polars_mine.kernels.runtime.fingerprint import Declaration, Function, compute_fingerprint
from polars_mine.kernels.runtime.targets import Target, select_portable_target

_DEFAULT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
_CODE_GENERATION_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "DEBUG_NRT",
    "EXTEND_VARIABLE_LIFETIMES",
    "LOOP_VECTORIZE",
    "NRT_STATS",
    "OPT",
    "SLP_VECTORIZE",
    "USING_SVML",
)
_TOOLCHAIN = (
    hashlib.sha256(Path(__file__).read_bytes()).hexdigest(),
    sys.implementation.cache_tag,
    numba.__version__,
    llvmlite.__version__,
    np.__version__.split(".")[:2],
)


def register_callee(handle: Function, declaration: Declaration) -> None:
    """Let compiled code call `handle`."""
    body, options = declaration
    if "codegen" in options:
        typer = wraps(body)(lambda *arguments: getattr(types, options["return_type"]))
        type_callable(handle)(lambda context: typer)
        lower_builtin(handle, *[types.Any] * body.__code__.co_argcount)(options["codegen"])
    else:
        settings = _DEFAULT_OPTIONS | {"no_cpython_wrapper": True, "forceinline": False} | options
        settings["pipeline_class"] = _CalleeCompiler
        overload(handle, jit_options=settings, strict=False)(lambda *args, **kwargs: body)


def create_dispatcher(
    declaration: Declaration, *, before_compile: Callable[[], None], allow_portable: bool
) -> Function:
    """Return a kernel that loads each signature from the cache, or else compiles it."""
    function, options = declaration
    if numba.config.DISABLE_JIT:
        # Compiled arithmetic wraps and divides by zero silently.
        return np.errstate(all="ignore")(function)
    settings = _DEFAULT_OPTIONS | {"nopython": True, "nogil": True} | options
    dispatcher = _Dispatcher(function, targetoptions=settings)
    dispatcher._cache = _KernelCache(declaration, before_compile, allow_portable)
    return dispatcher


class _CalleeLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that only kernels call. Each kernel links and optimizes it, so this library does not."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _CalleeCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Function) -> Any:
        state = self.state
        state.library = _CalleeLibrary(state.targetctx.codegen(), function.__name__)
        state.flags.no_compile = True
        result = super().compile_extra(function)
        # Numba finds a callee's code by its entry point, for which any unique builtin will do.
        entry_point: Callable[[], list[Any]] = [].copy
        state.targetctx.insert_user_function(entry_point, result.fndesc, [state.library])
        return result._replace(entry_point=entry_point)


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    def typeof_pyval(self, value: Any) -> Any:
        writable_type = _make_writable(super().typeof_pyval(value))
        self._types_active_call.add(writable_type)
        return writable_type


def _make_writable(numba_type: Any) -> Any:
    """Drop the read-only flag that Polars' arrays have, which would compile a second variant."""
    if isinstance(numba_type, types.Array):
        return numba_type.copy(readonly=False)
    if isinstance(numba_type, types.BaseTuple):
        members = [_make_writable(member) for member in numba_type]
        return types.BaseTuple.from_types(members, getattr(numba_type, "instance_class", None))
    return numba_type


def _describe_type(numba_type: Any) -> object:
    """Return a type's name, with the classes of its named tuples, whose fields the name omits."""
    if isinstance(numba_type, types.BaseTuple):
        return getattr(numba_type, "instance_class", None), [*map(_describe_type, numba_type)]
    return str(numba_type)


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """Loads code for the host processor if there is any, and portable code otherwise."""

    def __init__(
        self, declaration: Declaration, before_compile: Callable[[], None], allow_portable: bool
    ) -> None:
        self._function = declaration.body
        self._name = f"{self._function.__module__.rpartition('.')[2]}.{self._function.__name__}"
        self._fingerprint = compute_fingerprint(declaration)
        self._before_compile = before_compile
        self._allow_portable = allow_portable

    def _build_file_name(self, signature: Any, triple: str, target: Target) -> str:
        settings = [str(getattr(numba.config, name)) for name in _CODE_GENERATION_SETTINGS]
        argument_types = [*map(_describe_type, signature)]
        digest = compute_fingerprint(
            self._fingerprint, argument_types, triple, target, settings, _TOOLCHAIN
        )
        return f"{self._name}.{digest[:24]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        triple, cpu_name, features = context.codegen().magic_tuple()
        targets = [Target(cpu_name, features)]
        if self._allow_portable:
            targets.append(select_portable_target(features))
        for target in targets:
            if payload := cache.read_entry(self._build_file_name(signature, triple, target)):
                # Object code needs only the runtime, not Numba's slow-loading compiler tables.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(payload))
        if cache.is_precompiled_only():
            raise RuntimeError(
                f"POLARS_MINE_PRECOMPILED_ONLY is set, but this installation has no code for the "
                f"kernel {self._name}{signature}. Reinstall polars_mine, or unset the variable."
            )
        self._before_compile()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return
        (name, kind, (object_code, _)), *metadata, _, reload_init, environments = result._reduce()
        # No kernel links against another's bitcode, which is large and slow to parse. Numba reads
        # it only to learn that the object code defines the entry point, so a stub stands in.
        stub = f'define void @"{result.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}'
        library = name, kind, (object_code, parse_assembly(stub).as_bitcode())
        payload = serialize.dumps((library, *metadata, "", reload_init, environments))
        triple, *target = result.codegen.magic_tuple()
        cache.write_entry(self._build_file_name(signature, triple, Target(*target)), payload)
