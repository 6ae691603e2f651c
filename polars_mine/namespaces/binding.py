"""Wraps a verb function or a `Verb` class as a method with the same signature and docstring.

Each `bind_` function takes a lambda that returns a lazily imported verb, so that a program imports
only the verbs that it uses.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, cast

import polars as pl
import polars.selectors as cs

from polars_mine.core.verb import Verb


class FrameAccessor[Frame: (pl.DataFrame, pl.LazyFrame)]:
    def __init__(self, frame: Frame) -> None:
        # Each chunk would be a separate batch, whose overhead equals that of about 1,000 rows.
        if (
            isinstance(frame, pl.DataFrame)
            and frame.width
            and frame.height < 1000 * (frame.n_chunks() - 1)
        ):
            frame = frame.rechunk()
        self._frame: Frame = frame


class ColumnAccessor[Column: (pl.Expr, pl.Series)]:
    def __init__(self, column: Column) -> None:
        self._column: Column = column


def bind_lazy_method[Frame: (pl.DataFrame, pl.LazyFrame), **P](
    get_function: Callable[[], Callable[Concatenate[pl.LazyFrame, P], pl.LazyFrame]],
) -> Callable[Concatenate[FrameAccessor[Frame], P], Frame]:
    """Bind a lazy verb: a DataFrame gives a DataFrame, and a LazyFrame a LazyFrame."""

    def call_verb(self: FrameAccessor[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        plan = get_function()(self._frame.lazy(), *args, **kwargs)
        return plan.collect() if isinstance(self._frame, pl.DataFrame) else plan

    return _defer_method(call_verb, get_function, skip_count=1)


def bind_eager_method[**P, R](
    get_function: Callable[[], Callable[Concatenate[pl.LazyFrame, P], R]],
) -> Callable[Concatenate[FrameAccessor[Any], P], R]:
    """Bind a function whose result is not a frame, such as a model or a chart."""

    def call_verb(self: FrameAccessor[Any], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return get_function()(self._frame.lazy(), *args, **kwargs)

    return _defer_method(call_verb, get_function, skip_count=1)


def bind_verb_class[Frame: (pl.DataFrame, pl.LazyFrame), **P](
    get_verb_class: Callable[[], Callable[P, Verb]],
) -> Callable[Concatenate[FrameAccessor[Frame], P], Frame]:
    """Bind a `Verb` class as a frame method that fits and transforms the frame."""

    def call_verb(self: FrameAccessor[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        frame = self._frame
        step = get_verb_class()(*args, **kwargs).bind_schema(frame.collect_schema())
        return (
            step.fit_transform_eager(frame)
            if isinstance(frame, pl.DataFrame)
            else step.fit_transform_lazy(frame)
        )

    return _defer_method(call_verb, get_verb_class, skip_count=0)


def bind_expression_method[Column: (pl.Expr, pl.Series), **P](
    get_function: Callable[[], Callable[Concatenate[pl.Expr, P], pl.Expr]],
) -> Callable[Concatenate[ColumnAccessor[Column], P], Column]:
    """Bind an expression verb: an Expr gives an Expr, and a Series a Series."""

    def call_verb(self: ColumnAccessor[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return _apply_to_column(self._column, lambda expr: get_function()(expr, *args, **kwargs))

    return _defer_method(call_verb, get_function, skip_count=1)


def bind_expression_class[Column: (pl.Expr, pl.Series), **P](
    get_verb_class: Callable[[], Callable[Concatenate[Any, P], Verb]],
) -> Callable[Concatenate[ColumnAccessor[Column], P], Column]:
    """Bind a `Verb` class as an expression method. The expression replaces its first field."""

    def call_verb(self: ColumnAccessor[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        step = get_verb_class()(cs.all(), *args, **kwargs)
        if step.by is not None:
            raise TypeError(f"An expression takes no `by`: add .over({step.by!r}) instead.")
        return _apply_to_column(
            self._column, lambda expr: expr.pipe_with_dtype(step.build_expression)
        )

    return _defer_method(call_verb, get_verb_class, skip_count=1)


def _apply_to_column(
    column: pl.Expr | pl.Series, build_expression: Callable[[pl.Expr], pl.Expr]
) -> Any:
    if isinstance(column, pl.Expr):
        return build_expression(column)
    return column.to_frame().select(build_expression(pl.first())).to_series()


def _defer_method[Method: Callable[..., Any]](
    method: Method, get_source: Callable[[], Callable[..., Any]], skip_count: int
) -> Method:
    return cast(Method, _DeferredMethod(method, get_source, skip_count))


@dataclass
class _DeferredMethod:
    """A descriptor that imports its verb on first access, and replaces itself by `method`."""

    method: Callable[..., Any]
    get_source: Callable[[], Callable[..., Any]]
    skip_count: int  # the leading parameters of the source that `method` supplies

    def __set_name__(self, owner: type, name: str) -> None:
        self.method.__name__ = self.method.__qualname__ = name

    def __get__(self, instance: object, owner: type) -> Any:
        method, source = self.method, self.get_source()
        parameters = list(inspect.signature(source).parameters.values())[self.skip_count :]
        receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        vars(method)["__signature__"] = inspect.Signature([receiver, *parameters])
        method.__doc__, method.__module__ = source.__doc__, source.__module__
        setattr(owner, method.__name__, method)
        return method.__get__(instance, owner)
