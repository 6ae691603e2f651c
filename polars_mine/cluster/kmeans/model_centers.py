"""`init=model` for a model with several steps, whose centers are in transformed units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import polars as pl

from polars_mine.core.chain import apply_chain
from polars_mine.core.step import FittedState, Step


@runtime_checkable
class FittedModel(Protocol):
    """The interface of `Model`, which this layer must not import."""

    @property
    def steps(self) -> tuple[Step, ...]: ...
    @property
    def learned(self) -> tuple[FittedState, ...]: ...
    def summary(self, step: int = -1) -> pl.DataFrame: ...


@dataclass(frozen=True, repr=False, eq=False)
class ChainedCenters:
    """Initial centers, with the fitted steps that transform rows into their space."""

    centers: pl.DataFrame
    feature_columns: tuple[str, ...]
    steps: tuple[Step, ...]
    fitted_states: tuple[FittedState, ...]

    def __repr__(self) -> str:
        return f"<{self.centers.height} centers after {list(self.steps)}>"

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The step inputs and feature columns that no earlier step creates."""
        input_columns: dict[str, None] = {}
        created_columns: set[str] = set()
        for step, fitted_state in zip(self.steps, self.fitted_states):
            input_columns |= dict.fromkeys(
                name for name in step.transform_columns if name not in created_columns
            )
            output_schema = step.transform(
                fitted_state.schema.to_frame(eager=False), fitted_state
            ).collect_schema()
            created_columns |= set(output_schema) - set(fitted_state.schema)
        input_columns |= dict.fromkeys(
            name for name in self.feature_columns if name not in created_columns
        )
        return tuple(input_columns)

    def transform_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Apply the steps to the input columns of `rows`, and return their output."""
        input_columns = self.input_columns
        if rows.columns == [""] and len(input_columns) == 1:  # an expression's column has no name
            rows = rows.rename({"": input_columns[0]})
        input_rows = rows[[name for name in input_columns if name in rows]]
        return apply_chain(input_rows.lazy(), self.steps, self.fitted_states).collect()

    def check_same_steps(self, steps: Sequence[Step]) -> None:
        """Raise unless `steps` have the types and options of the model's earlier steps."""
        expected = [repr(replace(step, columns="x")) for step in self.steps]
        if [repr(replace(step, columns="x")) for step in steps] != expected:
            raise ValueError(
                f"The centers of `init` follow the steps {list(self.steps)}, but this chain has "
                f"{list(steps)} before the clusterer. Use the same steps, remove them to reuse "
                "the fitted ones, or pass init=model.summary() to use the centers unchanged."
            )


def extract_centers(model: FittedModel) -> pl.DataFrame | ChainedCenters:
    """Return the centers of the model's last step, with its earlier steps if it has any."""
    summary = model.summary()
    if "cluster" not in summary:
        raise ValueError(f"`init` needs a model whose last step is a clusterer; got {model!r}.")
    centers = summary.filter(pl.col("cluster") >= 0)
    *steps, clusterer = model.steps
    if not steps:
        return centers
    return ChainedCenters(centers, clusterer.column_names, tuple(steps), model.learned[:-1])
