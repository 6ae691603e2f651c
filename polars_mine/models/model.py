"""`Model`, a chain of fitted steps, and the `fit` and `apply` verbs."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import FrozenInstanceError
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn, cast

import polars as pl

from polars_mine.backends.batches import wrap_single_batch
from polars_mine.backends.dispatch import Backend, check_backend, partition_frame, run_partitioned
from polars_mine.cluster.kmeans.base import extract_fitted_prefix
from polars_mine.core.chain import (
    apply_chain,
    bind_in_chain,
    check_steps,
    conform_inputs,
    fit_chain,
    fit_chain_partitioned,
    list_input_columns,
)
from polars_mine.core.columns import select_column
from polars_mine.core.interop import FrameLike, convert_frame
from polars_mine.core.parallel import open_job
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import FittedState, KernelStep, Step
from polars_mine.core.validation import check_choice, check_integer
from polars_mine.models import serialization
from polars_mine.models.registry import STEP_REGISTRY


class Model:
    """An immutable chain of fitted steps. `df.mine.fit` creates one, and `df.mine.apply` uses it.

    >>> sales = pl.DataFrame({"shop": ["a", "a", "b"], "sold": [1.0, None, 3.0]})
    >>> sales.mine.fit(pm.Impute("sold", by="shop"), pm.Normalize("sold", method="minmax"))
    Model(
        Impute(['sold'], by='shop'),  # 2 groups
        Normalize(['sold'], method='minmax'),
    )
    """

    __slots__ = ("_fitted_states", "_steps")
    _steps: tuple[Step, ...]
    _fitted_states: tuple[FittedState, ...]

    # Frames are mutable, so they are copied on input and output. The copies share their buffers.
    def __init__(self, steps: Sequence[Step], fitted_states: Sequence[FittedState]) -> None:
        object.__setattr__(self, "_steps", deepcopy(tuple(steps)))
        object.__setattr__(self, "_fitted_states", deepcopy(tuple(fitted_states)))

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps, with their columns resolved to names."""
        return deepcopy(self._steps)

    @property
    def learned(self) -> tuple[FittedState, ...]:
        """The fitted state of each step. `summary` returns it in a readable form."""
        return deepcopy(self._fitted_states)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise FrozenInstanceError(f"Cannot set `{name}`: a Model is immutable. Fit a new model.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._steps, self._fitted_states)

    def __repr__(self) -> str:
        lines = [
            f"    {step!r},"
            + (f"  # {fitted_state.keys.height:,} groups" if fitted_state.keys.width else "")
            for step, fitted_state in zip(self._steps, self._fitted_states)
        ]
        return "\n".join(["Model(", *lines, ")"])

    def summary(self, step: int = -1, *, view: str | None = None) -> pl.DataFrame:
        """Return the fitted parameters of one step, as a frame.

        Parameters
        ----------
        step
            The index of the step, from 0. The default is the last step.
        view
            The name of an alternative summary, such as "importances" for a decision tree.

        Returns
        -------
        DataFrame
            The `by` columns, followed by columns that depend on the step.

        Examples
        --------
        >>> pl.DataFrame({"age": [20, 30, 40]}).mine.fit(pm.Normalize("age")).summary()
        shape: (1, 3)
        ┌────────┬────────┬───────┐
        │ column ┆ center ┆ scale │
        │ ---    ┆ ---    ┆ ---   │
        │ str    ┆ f64    ┆ f64   │
        ╞════════╪════════╪═══════╡
        │ age    ┆ 30.0   ┆ 10.0  │
        └────────┴────────┴───────┘
        """
        step_count = len(self._steps)
        check_integer("step", step, minimum=-step_count)
        if step >= step_count:
            raise ValueError(
                f"`step` must be from {-step_count} to {step_count - 1}; got {step!r}."
            )
        selected_step, fitted_state = self._steps[step], deepcopy(self._fitted_states[step])
        if view is None:
            return selected_step.build_summary(fitted_state)
        if not selected_step.summary_views:
            raise ValueError(f"{selected_step!r} has one summary, so omit `view`; got {view!r}.")
        check_choice("view", view, selected_step.summary_views)
        frame: pl.DataFrame = getattr(selected_step, view)(fitted_state)
        return frame

    def invert[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        """Invert the steps in reverse order, to return a frame to its original units.

        Steps that only add columns, such as clusterers, are skipped. Imputed values are kept.

        Parameters
        ----------
        frame
            Transformed rows, with the output columns of the steps.

        Returns
        -------
        DataFrame or LazyFrame
            The rows in their original units, in a frame of the same type as `frame`.

        Examples
        --------
        >>> model = pl.DataFrame({"age": [20, 30, 40]}).mine.fit(pm.Normalize("age"))
        >>> model.invert(pl.DataFrame({"age": [-0.5, 2.0]}))["age"].to_list()
        [25.0, 50.0]
        """
        frame = cast("Frame", convert_frame("frame", frame))
        plan, pairs = frame.lazy(), list(zip(self._steps, self._fitted_states))
        # If no step modifies columns, the last step raises the "cannot be inverted" error.
        for step, fitted_state in [
            pair for pair in pairs[::-1] if _modifies_columns(pair[0])
        ] or pairs[-1:]:
            plan = step.inverse_transform(plan, fitted_state)
        return plan if isinstance(frame, pl.LazyFrame) else plan.collect()

    def update(self, frame: FrameLike, *, backend: Backend = "memory") -> Model:
        """Return a new model that is also fitted on `frame`, the next batch of a stream.

        The last step must be `KMeans` or `Birch`; earlier steps and any `scale` are unchanged. In
        k-means each row is assigned to its nearest center, which moves to the mean of all rows ever
        assigned to it and keeps its label. BIRCH extends its subclusters, then merges and labels
        them again.

        Parameters
        ----------
        frame
            The new rows, which are read once. Rows with a missing value are excluded, and a group
            without fitted clusters is an error.
        backend
            Where the rows are processed, as in `fit`.

        Returns
        -------
        Model
            The updated model. This model is unchanged.

        Examples
        --------
        >>> model = pl.DataFrame({"x": [0, 2, 10]}).mine.fit(pm.KMeans("x", k=2))
        >>> model.update(pl.DataFrame({"x": [4, 20]})).summary().rows()
        [(0, 3, 2.0), (1, 2, 15.0)]
        """
        (*earlier_steps, step), (*earlier_states, fitted_state) = self._steps, self._fitted_states
        step.check_update()
        plan = apply_chain(convert_frame("frame", frame).lazy(), earlier_steps, earlier_states)
        plan = conform_inputs(step, fitted_state, plan)
        step.bind_schema(plan.collect_schema())
        source = plan.select(map(select_column, step.fit_columns))
        check_backend(backend, source)
        with open_job("update"):
            rows = partition_frame(source, backend, is_single_pass=True)
            partitions = wrap_single_batch(rows) if isinstance(rows, pl.DataFrame) else rows
            return Model(
                self._steps, (*earlier_states, step.update_partitioned(fitted_state, partitions))
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `pm.load` reads.

        Parameters
        ----------
        path
            The file to write. It is replaced atomically, so a failure leaves an existing file
            intact.

        Returns
        -------
        None

        Examples
        --------
        >>> model = pl.DataFrame({"x": [1, 3]}).mine.fit(pm.Normalize("x"))
        >>> model.save("scaler.mine")  # doctest: +SKIP
        """
        serialization.write_model(path, self._steps, self._fitted_states)


def _modifies_columns(step: Step) -> bool:
    if type(step).inverse_transform is not Step.inverse_transform:
        return True
    return bool(step.replaced_columns) if isinstance(step, KernelStep) else True


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. Loading executes no code from the file.

    Parameters
    ----------
    path
        The model file. A file that is truncated, corrupt, not a model or from a newer release
        raises ValueError. A file in an older format is migrated in memory.

    Returns
    -------
    Model
        The model as it was saved.

    Examples
    --------
    >>> import tempfile
    >>> model = pl.DataFrame({"age": [20, 30, 40]}).mine.fit(pm.Normalize("age"))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model.save(f"{directory}/ages.mine")
    ...     pm.load(f"{directory}/ages.mine")
    Model(
        Normalize(['age']),
    )
    """
    return Model(*serialization.read_model(path))


def fit(frame: pl.LazyFrame, *steps: Step, backend: Backend = "memory") -> Model:
    """Fit `steps` in order, each on the output of the previous step, and return a `Model`.

    This executes immediately, and reads only the columns that the steps use.

    Parameters
    ----------
    *steps
        One or more steps, such as `pm.Normalize("x")`. Each handles missing values as its verb
        does.
    backend
        "memory" fits on all rows at once. "batches", a `pm.Batches` or a Dask `Client` fits in
        passes over the rows; a step that does not support this raises before any row is read.

    Returns
    -------
    Model
        The fitted steps.

    Examples
    --------
    >>> june = pl.DataFrame({"spend": [10.0, None, 30.0]})
    >>> june.mine.fit(pm.Impute("spend"), pm.Normalize("spend")).summary()
    shape: (1, 3)
    ┌────────┬────────┬───────┐
    │ column ┆ center ┆ scale │
    │ ---    ┆ ---    ┆ ---   │
    │ str    ┆ f64    ┆ f64   │
    ╞════════╪════════╪═══════╡
    │ spend  ┆ 20.0   ┆ 10.0  │
    └────────┴────────┴───────┘
    """
    check_steps("fit", steps)
    prefix_steps, prefix_states, steps = extract_fitted_prefix(steps, frame.collect_schema())
    if prefix_steps:
        model = fit(apply_chain(frame, prefix_steps, prefix_states), *steps, backend=backend)
        return Model((*prefix_steps, *model.steps), (*prefix_states, *model.learned))
    schema = frame.collect_schema()
    steps = bind_in_chain(steps, 0, schema) or steps[0], *steps[1:]
    _check_later_steps(steps, schema)
    source = frame.select(map(select_column, list_input_columns(steps, schema)))
    check_backend(backend, source)
    if backend != "memory":
        for step in steps:
            _check_partitioned_fit(step)
    with open_job("fit"):
        return run_partitioned(source, backend, partial(_fit_rows, steps, source.collect_schema()))


def _fit_rows(
    steps: Sequence[Step], schema: pl.Schema, rows: pl.DataFrame | PartitionedData[pl.DataFrame]
) -> Model:
    if isinstance(rows, pl.DataFrame):
        return Model(*fit_chain(rows.lazy(), steps))
    return Model(*fit_chain_partitioned(rows, schema, steps))


def _check_partitioned_fit(step: Step) -> None:
    if type(step).fit_partitioned is Step.fit_partitioned:
        supported_names = ", ".join(
            name
            for name, step_class in STEP_REGISTRY.items()
            if step_class.fit_partitioned is not Step.fit_partitioned
        )
        raise ValueError(
            f"This `backend` fits only {supported_names}; got {step!r}. "
            'Use backend="memory", on a sample if necessary.'
        )
    step.check_partitioned_fit()


def _check_later_steps(steps: Sequence[Step], schema: pl.Schema) -> None:
    """Validate the steps after the first before any row is read, while the schema is known."""
    for previous, step in pairwise(steps):
        # A selector may depend on dtypes that are known only after the fit.
        if isinstance(previous.columns, pl.Expr) or isinstance(step.columns, pl.Expr):
            return
        try:
            schema = (
                previous.bind_schema(schema)
                .fit_transform_lazy(schema.to_frame(eager=False))
                .collect_schema()
            )
        except ValueError:  # its columns depend on the data
            return
        step.bind_schema(schema)


def apply(frame: pl.LazyFrame, model: Model) -> pl.LazyFrame:
    """Transform the rows with a fitted model, treating each row as new. The plan streams.

    Parameters
    ----------
    model
        A model from `fit` or `pm.load`. Its columns are matched by name, and a missing or
        incompatible column is an error. Each step handles missing values as its verb does.

    Returns
    -------
    DataFrame or LazyFrame
        The frame with the outputs of the steps, which are null for a group that was not fitted.

    Examples
    --------
    >>> model = pl.DataFrame({"spend": [10, 20, 30]}).mine.fit(pm.Normalize("spend"))
    >>> pl.DataFrame({"spend": [25, 50]}).mine.apply(model)
    shape: (2, 1)
    ┌───────┐
    │ spend │
    │ ---   │
    │ f64   │
    ╞═══════╡
    │ 0.5   │
    │ 3.0   │
    └───────┘
    """
    if not isinstance(model, Model):
        raise TypeError(f"`apply` takes a Model, from .mine.fit() or pm.load(); got {model!r}.")
    return apply_chain(frame, model._steps, model._fitted_states)
