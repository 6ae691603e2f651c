"""Finds the sources of a lazy plan, through the node visitor that Polars provides for engines.

A source that the visitor cannot describe counts as unknown, which selects a slower way to read it
and never changes a result.
"""

from pathlib import Path
from typing import NamedTuple

import polars as pl


class PlanSource(NamedTuple):
    is_in_memory: bool = False
    paths: tuple[str, ...] | None = None  # None if unknown
    row_slice: tuple[int, int] | None = None  # the offset and length pushed into a file scan


def list_sources(frame: pl.LazyFrame) -> list[PlanSource]:
    """Return the leaves of the optimized plan."""
    visitor = frame._ldf.visit()
    pending, sources = [visitor.get_node()], []
    while pending:
        visitor.set_node(pending.pop())
        if inputs := visitor.get_inputs():
            pending += inputs
            continue
        try:
            node = visitor.view_current_node()
            if type(node).__name__ == "DataFrameScan":
                sources.append(PlanSource(is_in_memory=True, paths=()))
            else:
                paths = tuple(map(str, node.paths))
                sources.append(PlanSource(paths=paths, row_slice=node.file_options.n_rows))
        except NotImplementedError, AttributeError:
            sources.append(PlanSource())
    return sources


def is_in_memory(frame: pl.LazyFrame) -> bool:
    return all(source.is_in_memory for source in list_sources(frame))


def supports_slice_pushdown(frame: pl.LazyFrame) -> bool:
    """Return whether Polars reads a slice of `frame` directly from its files."""
    sliced, unsliced = list_sources(frame.slice(1, 1)), list_sources(frame)
    return all(source.row_slice == (1, 1) for source in sliced) and sliced != unsliced


def may_use_relative_paths(frame: pl.LazyFrame) -> bool:
    return any(
        source.paths is None or any(map(_is_relative, source.paths))
        for source in list_sources(frame)
    )


def _is_relative(path: str) -> bool:
    return "://" not in path and not Path(path).is_absolute()
