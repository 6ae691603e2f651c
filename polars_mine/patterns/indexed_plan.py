"""Plans that index some small frames once, and then stream a large frame past the indexes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from polars_mine.core.columns import make_unique_name
from polars_mine.core.lazy import add_columns, map_frame
from polars_mine.core.parallel import open_job


class IndexSource(NamedTuple):
    frame: pl.LazyFrame
    is_lazy: bool  # whether the user's argument was lazy; otherwise it is indexed at the call
    build_index: Callable[[pl.DataFrame], Any]


@dataclass
class IndexedVerb:
    """Adds one column, by calling `process_batch(rows, **indexes)` on each batch of rows."""

    verb: str
    input_columns: Sequence[str]
    outputs: pl.Schema
    process_batch: Callable[..., pl.Series]
    indexes: dict[str, Any] = field(default_factory=dict)

    def build_plan(self, frame: pl.LazyFrame, sources: Mapping[str, IndexSource]) -> pl.LazyFrame:
        """Return the plan. Each of `sources` gives the index of the same name."""
        with open_job(self.verb):
            for name, source in sources.items():
                if not source.is_lazy:
                    self.indexes[name] = source.build_index(source.frame.collect())
        if lazy_sources := {name: source for name, source in sources.items() if source.is_lazy}:
            return frame.pipe_with_schema(partial(self._plan_with_lazy_sources, lazy_sources))
        return self._add_output(frame)

    def _plan_with_lazy_sources(
        self, sources: Mapping[str, IndexSource], frame: pl.LazyFrame, schema: pl.Schema
    ) -> pl.LazyFrame:
        """Return a plan that indexes `sources` once per execution, and then streams `frame`.

        Polars pickles each callback separately. It calls this method after unpickling, so that the
        callbacks below share one `indexes`.
        """
        verb, barriers = replace(self, indexes=dict(self.indexes)), []
        for name, source in sources.items():
            barriers.append(make_unique_name([*schema, *self.outputs], f"indexed_{name}"))
            callback = partial(verb._store_index, name, source.build_index, barriers[-1])
            input_columns = source.frame.collect_schema()
            # A join is the only way to order two branches of one plan. Collecting the source in a
            # callback would recompute the subplans that it shares with `frame`, and could deadlock.
            indexed = map_frame(
                source.frame, self.verb, input_columns, callback, {barriers[-1]: pl.Boolean}
            )
            frame = frame.join(indexed, how="cross", maintain_order="left")
        return verb._add_output(frame, *barriers).drop(barriers)

    def _store_index(
        self,
        name: str,
        build_index: Callable[[pl.DataFrame], Any],
        barrier: str,
        rows: pl.DataFrame,
    ) -> pl.DataFrame:
        self.indexes[name] = build_index(rows)
        return pl.DataFrame({barrier: [True]})

    def _add_output(self, frame: pl.LazyFrame, *barriers: str) -> pl.LazyFrame:
        input_columns = [*self.input_columns, *barriers]
        return add_columns(
            frame, self.verb, input_columns, self._run_batch, self.outputs, is_elementwise=True
        )

    def _run_batch(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return pl.DataFrame(schema=self.outputs)
        return self.process_batch(rows, **self.indexes).to_frame(*self.outputs)
