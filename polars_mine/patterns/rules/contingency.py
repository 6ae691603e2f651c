"""The 2x2 contingency table of a rule, and Fisher's exact test on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.columns import check_dtypes
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.rules.hypergeometric import (
    TABLES_PER_TASK,
    UPPER_TAIL,
    compute_table_statistics,
)
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

COUNT_COLUMNS = ("count", "antecedent_count", "consequent_count", "n_baskets")


def check_count_dtypes(schema: pl.Schema, names: Sequence[str], verb: str) -> None:
    requirement = f"`{verb}` needs integer counts"
    check_dtypes(schema, names, lambda dtype: dtype.is_integer(), requirement=requirement)


class RuleCounts(NamedTuple):
    """One 2x2 contingency table per row. `lhs` is the antecedent and `rhs` the consequent."""

    joint: Int64Array
    lhs: Int64Array
    rhs: Int64Array
    total: Int64Array

    @classmethod
    def from_frame(cls, rules: pl.DataFrame) -> RuleCounts:
        """Read the `COUNT_COLUMNS` of `rules`. Raise if a row has null or inconsistent counts."""
        columns = rules[list(COUNT_COLUMNS)].cast(pl.Int64, strict=False).fill_null(-1)
        counts = cls._make(series.to_numpy() for series in columns)
        for row in np.flatnonzero(counts.is_inconsistent)[:1]:
            raise ValueError(
                f"The rule {rules.row(int(row), named=True)} has inconsistent counts. `count` must "
                "be from max(0, antecedent_count + consequent_count - n_baskets) to "
                "min(antecedent_count, consequent_count). Recount it with .mine.score_rules()."
            )
        return counts

    def swap_sides(self) -> RuleCounts:
        return RuleCounts(self.joint, self.rhs, self.lhs, self.total)

    @property
    def is_inconsistent(self) -> BoolArray:
        """Whether a cell of the table is negative. An overflow cannot hide a negative cell."""
        is_valid = (self.joint >= 0) & (self.joint <= self.lhs) & (self.joint <= self.rhs)
        is_valid &= (self.rhs <= self.total) & (self.lhs - self.joint <= self.total - self.rhs)
        return ~is_valid


def compute_hypergeometric(*counts: NDArray[Any], statistic: int = UPPER_TAIL) -> Float64Array:
    """Return `statistic` for each table. `counts` are arrays in the order of `COUNT_COLUMNS`.

    The default, `UPPER_TAIL`, is the one-sided p-value of Fisher's exact test.
    """
    tables = tuple(np.ascontiguousarray(column, np.float64) for column in counts)
    result = np.empty(len(tables[0]))
    task_count = -(-len(result) // TABLES_PER_TASK)
    cost = len(result) * (200 + np.sqrt(np.nanmax(tables[0], initial=0)))
    run_on_threads(
        compute_table_statistics, tables, statistic, result, task_count=task_count, cost=cost
    )
    return result


def _compute_hypergeometric_batch(statistic: int, tables: pl.Series) -> pl.Series:
    counts = (column.to_numpy() for column in tables.struct.unnest())
    return pl.Series(compute_hypergeometric(*counts, statistic=statistic))


@dataclass(frozen=True)
class ContingencyTable:
    """Basket counts as Float64 expressions. `lhs` is the antecedent and `rhs` the consequent."""

    joint: pl.Expr
    lhs: pl.Expr
    rhs: pl.Expr
    total: pl.Expr

    @classmethod
    def from_count_columns(cls) -> ContingencyTable:
        return cls(*(pl.col(name).cast(pl.Float64) for name in COUNT_COLUMNS))

    @property
    def lhs_only(self) -> pl.Expr:
        return self.lhs - self.joint

    @property
    def rhs_only(self) -> pl.Expr:
        return self.rhs - self.joint

    @property
    def neither(self) -> pl.Expr:
        return self.not_lhs - self.rhs_only

    @property
    def not_lhs(self) -> pl.Expr:
        return self.total - self.lhs

    @property
    def not_rhs(self) -> pl.Expr:
        return self.total - self.rhs

    @property
    def concordant(self) -> pl.Expr:
        return self.joint * self.neither

    @property
    def discordant(self) -> pl.Expr:
        return self.lhs_only * self.rhs_only

    @property
    def determinant(self) -> pl.Expr:
        """`total * joint - lhs * rhs`, in a form that is exactly 0 for independent sides."""
        return self.concordant - self.discordant

    @property
    def margin_product(self) -> pl.Expr:
        return self.lhs * self.not_lhs * self.rhs * self.not_rhs

    def compute_hypergeometric(self, statistic: int) -> pl.Expr:
        """Return `statistic` of the hypergeometric distribution at `joint`, using a kernel."""
        tables = pl.struct(self.joint, lhs=self.lhs, rhs=self.rhs, total=self.total)
        callback = partial(_compute_hypergeometric_batch, statistic)
        return tables.map_batches(callback, pl.Float64, is_elementwise=True)
