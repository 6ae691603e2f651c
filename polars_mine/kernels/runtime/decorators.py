"""Decorators that mark a function for compiling. Numba is imported when the first kernel runs.

| Decorator         | Called from       | May allocate | Use                                    |
|-------------------|-------------------|--------------|----------------------------------------|
| `kernel`          | Python or kernels | yes          | entry points; cached, releases the GIL |
| `kernel_no_alloc` | Python or kernels | no           | entry points that hot loops also call  |
| `jit`             | kernels           | yes          | allocating and growing workspaces      |
| `jit_no_alloc`    | kernels           | no           | hot loops: no reference counting       |
| `jit_inline`      | kernels           | no           | a few lines, always inlined            |
| `jit_fastmath`    | kernels           | no           | reductions that may be vectorized      |
| `intrinsic`       | kernels           | no           | LLVM instructions that Python lacks    |

Kernels take read-only arrays as writable ones, so that each is compiled once; a kernel writes
only to arrays that were allocated for it. Numba can neither cache recursion nor compile `:=`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from polars_mine.kernels.runtime.fingerprint import DECLARATIONS, Declaration, Function
lazy from polars_mine.kernels.runtime import compiler

KERNELS: list[Function] = []
_dispatchers: dict[Function, Function] = {}
_unregistered: list[Function] = []
_lock = threading.Lock()
_requires_host_target = False


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Declare an entry point that Python may call."""
    return _declare_entry_point(function, _nrt=True)


def kernel_no_alloc[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Declare an entry point that allocates nothing and counts no references."""
    return _declare_entry_point(function, _nrt=False)


def jit[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Declare a function that only kernels call, and that may allocate."""
    return _declare_callee(function, function, _nrt=True)


def jit_no_alloc[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Declare a function that only kernels call, and that counts no references."""
    return _declare_callee(function, function, _nrt=False)


def jit_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Declare a `jit_no_alloc` function that is always inlined."""
    return _declare_callee(function, function, _nrt=False, forceinline=True)


def jit_fastmath[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Declare a `jit_no_alloc` function whose float sums may be reassociated and vectorized."""
    return _declare_callee(function, function, _nrt=False, fastmath={"reassoc", "contract", "nsz"})


def intrinsic[**P, R](
    codegen: Function, return_type: str
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile calls to a function with `codegen(context, builder, signature, arguments)`.

    `return_type` names a Numba type. Unlike Numba's decorator of this name, it imports nothing
    and keeps the Python body, which states the meaning and runs when the JIT is disabled.
    """
    return lambda body: _declare_callee(body, body, codegen=codegen, return_type=return_type)


def has_dispatcher(function: Function) -> bool:
    """Return whether this process has called a member of `KERNELS`."""
    return function in _dispatchers


@contextmanager
def require_host_target() -> Iterator[None]:
    """Make the kernels called in this context use host-specific code, not portable code."""
    global _requires_host_target
    _requires_host_target = True
    _dispatchers.clear()
    try:
        yield
    finally:
        _requires_host_target = False


def _declare_entry_point[**P, R](function: Callable[P, R], **options: Any) -> Callable[P, R]:
    @wraps(function)
    def call_kernel(*args: P.args, **kwargs: P.kwargs) -> R:
        dispatcher = _dispatchers.get(function) or _create_dispatcher(function, options)
        result: R = dispatcher(*args, **kwargs)
        return result

    KERNELS.append(function)
    return _declare_callee(call_kernel, function, **options)


def _declare_callee[F: Function](handle: F, body: Function, **options: Any) -> F:
    DECLARATIONS[handle] = Declaration(body, options)
    _unregistered.append(handle)
    return handle


def _register_callees() -> None:
    with _lock:
        while _unregistered:
            handle = _unregistered.pop()
            compiler.register_callee(handle, DECLARATIONS[handle])


def _create_dispatcher(function: Function, options: dict[str, Any]) -> Function:
    with _lock:
        if function not in _dispatchers:
            _dispatchers[function] = compiler.create_dispatcher(
                Declaration(function, options),
                before_compile=_register_callees,
                allow_portable=not _requires_host_target,
            )
        return _dispatchers[function]
