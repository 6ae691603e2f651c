"""The options of `discretize`, and their validation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal

import polars as pl

from polars_mine.core.columns import check_dtypes
from polars_mine.core.dtypes import is_number, is_text
from polars_mine.core.step import Step
from polars_mine.core.validation import check_choice, check_integer, check_number, check_string
from polars_mine.preprocessing.bin_edges import DEFAULT_MAX_CANDIDATES, EDGE_METHODS, EdgeOptions
from polars_mine.preprocessing.evidence import is_class_dtype
from polars_mine.preprocessing.given_edges import Edge, build_given_bins, get_inner_edges
from polars_mine.preprocessing.special_values import (
    SpecialValue,
    check_special_values,
    select_special_values,
)
from polars_mine.supervised.base import cast_class_label

SUPERVISED_METHODS = ("optimal", "entropy", "mdl")
REQUIRES_SUPERVISED_METHOD = 'method="optimal", "entropy" or "mdl"'
_DEFAULT_BIN_COUNT = 5
_DEFAULT_OPTIMAL_BIN_SIZE = 0.05
_DIRECTIONS = {False: (0,), True: (1, -1), "ascending": (1,), "descending": (-1,)}


@dataclass(frozen=True, repr=False)
class BinningStep(Step):
    """The fields of `Discretize`, which documents them."""

    _: KW_ONLY
    method: Literal["quantile", "width", "kmeans", "optimal", "entropy", "mdl"] | None = None
    bins: int | Sequence[Edge] | None = None
    quantiles: Sequence[float] | None = None
    target: str | None = None
    positive: object = None
    min_bin_size: int | float | None = None
    monotonic: bool | Literal["ascending", "descending"] = False
    max_candidates: int = DEFAULT_MAX_CANDIDATES
    special_values: Sequence[SpecialValue] | None = None
    closed: Literal["left", "right"] = "left"
    labels: bool | Sequence[str] = True
    suffix: str | None = None

    column_options = ("target",)

    def check_options(self) -> None:
        if self.method is not None:
            check_choice("method", self.method, EDGE_METHODS)
        if not isinstance(self.bins, tuple):
            check_integer("bins", self.bins, optional=True)
        requires = "a bin count as `bins` (a list gives the edges themselves; see `quantiles`)"
        self.check_option_applies("method", applies=not self.given_edges, requires=requires)
        if self.quantiles is not None:
            self._check_quantiles(self.quantiles)
        self._check_target_options()
        if self.special_values is not None:
            check_special_values(self.special_values)
        check_choice("closed", self.closed, ("left", "right"))
        if self.suffix is not None:
            check_string("suffix", self.suffix)
        if not isinstance(self.labels, bool):
            self._check_label_names(self.labels)

    def _check_quantiles(self, quantiles: object) -> None:
        if not isinstance(quantiles, tuple):
            raise TypeError(
                f"`quantiles` must be a list of fractions, such as [0.5, 0.9]; got {quantiles!r}. "
                "For a number of equal bins, pass `bins`."
            )
        for quantile in quantiles:
            check_number("quantiles", quantile, minimum=0, maximum=1)
        if not self.inner_quantiles or not all(a < b for a, b in pairwise(quantiles)):
            raise ValueError(
                "`quantiles` must be strictly ascending, with a value between 0 and 1; "
                f"got {quantiles!r}."
            )
        if self.bins is not None:
            raise ValueError("`bins` and `quantiles` both determine the bins. Pass one of them.")
        self.check_option_applies(
            "quantiles", applies=self.edge_method == "quantile", requires='method="quantile"'
        )

    def _check_target_options(self) -> None:
        if self.is_supervised and self.target is None:
            raise ValueError(f'method="{self.method}" requires `target`, the class column.')
        self.check_option_applies("positive", applies=self.target is not None, requires="`target`")
        if isinstance(self.min_bin_size, Integral):
            check_integer("min_bin_size", self.min_bin_size)
        else:
            error_hint = "An integer is a row count, and a float is a fraction of the rows."
            size = self.min_bin_size
            check_number(
                "min_bin_size", size, above=0, below=1, optional=True, error_hint=error_hint
            )
        self.check_option_applies(
            "min_bin_size", applies=self.is_supervised, requires=REQUIRES_SUPERVISED_METHOD
        )
        if not isinstance(self.monotonic, bool):
            check_choice("monotonic", self.monotonic, ("ascending", "descending"))
        check_integer("max_candidates", self.max_candidates, minimum=2)
        for option in ("monotonic", "max_candidates"):
            requires = '`target` and method="optimal"'
            self.check_option_applies(
                option, applies=self.edge_method == "optimal", requires=requires
            )

    def _check_label_names(self, names: object) -> None:
        if not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"`labels` must be True, False or a list of names; got {names!r}.")
        if not names:
            raise ValueError(f"`labels` must contain one or more names; got {names!r}.")
        if len(names) != self.bin_count:
            explanation = " The outer bins are open-ended, so n edges make n + 1 bins." * bool(
                self.given_edges or self.quantiles
            )
            raise ValueError(
                f"`labels` must name {self.bin_count} bins; got {len(names)} names.{explanation}"
            )

    def check_schema(self, schema: pl.Schema) -> None:
        self.check_features(schema)
        requirement = "`target` requires a scalar class column"
        check_dtypes(schema, self.auxiliary_columns, is_class_dtype, requirement=requirement)
        if self.target is not None and self.positive is not None:
            cast_class_label(self.positive, schema[self.target], "positive")

    def check_features(self, schema: pl.Schema) -> None:
        def is_supported(dtype: pl.DataType) -> bool:
            return (
                self.is_supervised if is_text(dtype) else is_number(dtype) and not dtype.is_nested()
            )

        check_dtypes(
            schema,
            self.column_names,
            is_supported,
            requirement="`discretize` requires scalar numeric or temporal columns",
            error_hint="Cast or exclude the column. Split an Array with .arr.to_struct() first. "
            f"Text is grouped with `target` and {REQUIRES_SUPERVISED_METHOD}.",
        )
        if edges := self.given_edges:
            for dtype, name in {schema[name]: name for name in self.column_names}.items():
                build_given_bins(name, dtype, edges, self.is_right_closed)
        dtypes = {schema[name] for name in self.column_names}
        for value in self.special_values or ():
            if not any(select_special_values([value], dtype) for dtype in dtypes):
                raise TypeError(
                    f"`special_values` has {value!r}, whose type matches none of the columns "
                    f"{list(self.column_names)}. Remove it, or give it the type of its column."
                )

    @property
    def edge_method(self) -> str:
        """`method`, or its default."""
        is_fitted_to_target = self.target is not None and not (self.given_edges or self.quantiles)
        return self.method or ("optimal" if is_fitted_to_target else "quantile")

    @property
    def is_supervised(self) -> bool:
        return self.edge_method in SUPERVISED_METHODS

    @property
    def is_right_closed(self) -> bool:
        return self.closed == "right"

    @property
    def given_edges(self) -> list[Edge]:
        """The explicit edges in `bins`, or an empty list."""
        return get_inner_edges(self.bins) if isinstance(self.bins, tuple) else []

    @property
    def inner_quantiles(self) -> tuple[float, ...]:
        return tuple(float(quantile) for quantile in self.quantiles or () if 0 < quantile < 1)

    @property
    def bin_count(self) -> int:
        if self.quantiles is not None:
            return len(self.inner_quantiles) + 1
        if self.bins is not None:
            return self.bins if isinstance(self.bins, int) else len(self.given_edges) + 1
        if not isinstance(self.labels, bool):
            return len(self.labels)
        return 2**62 if self.method == "mdl" or self.monotonic else _DEFAULT_BIN_COUNT

    @property
    def edge_options(self) -> EdgeOptions:
        default_size = _DEFAULT_OPTIMAL_BIN_SIZE if self.edge_method == "optimal" else 1
        return EdgeOptions(
            self.edge_method,
            self.bin_count,
            self.inner_quantiles,
            self.min_bin_size or default_size,
            _DIRECTIONS[self.monotonic],
            self.max_candidates,
            self.is_right_closed,
        )

    def get_special_values(self, dtype: pl.DataType) -> list[Any]:
        """Return the special values of a column of `dtype`, in the order of their bins."""
        return select_special_values(self.special_values, dtype)
