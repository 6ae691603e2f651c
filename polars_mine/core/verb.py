"""`Verb`, the base class of the verbs that are written as a dataclass of their options."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import Field, fields
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, to_name_tuple
from polars_mine.core.validation import check_option_applies


class Verb(ABC):
    """The frozen options of a pattern miner or a step, and its three entry points.

    A subclass is a frozen dataclass with a `by` field. A namespace method constructs it from the
    call's arguments and calls `bind_schema`, then `fit_transform_lazy` or `fit_transform_eager`.
    For an expression it calls `build_expression`.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    verb: ClassVar[str]  # the name of the namespace method
    by: ColumnNames | None

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, self.freeze_option(getattr(self, field.name)))

    @staticmethod
    def freeze_option(value: Any) -> Any:
        """Return a copy of `value` that later changes by the caller cannot affect."""
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, list | tuple | range | pl.Series):
            return tuple(map(Verb.freeze_option, value))
        if isinstance(value, Mapping):
            return {key: Verb.freeze_option(element) for key, element in value.items()}
        return value

    @property
    def key_columns(self) -> tuple[str, ...]:
        return to_name_tuple(self.by)

    def check_option_applies(self, option: str, *, applies: bool, requires: str) -> None:
        """Raise if the field `option` differs from its default although it would be ignored."""
        value, default = getattr(self, option), self.__dataclass_fields__[option].default
        check_option_applies(option, value, default=default, applies=applies, requires=requires)

    @abstractmethod
    def bind_schema(self, schema: pl.Schema) -> Self:
        """Return a copy whose column arguments are resolved to names and checked in `schema`."""

    @abstractmethod
    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Return the plan of the verb's result. The options must be bound."""

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the verb's result. Override to skip the plan, or to refine dtypes from data."""
        return self.fit_transform_lazy(frame.lazy()).collect()

    def build_expression(self, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """Return the verb's result for `expr`, which has `dtype`. The options are not bound."""
        raise TypeError(f"`{self.verb}` works on frames, not on expressions.")
