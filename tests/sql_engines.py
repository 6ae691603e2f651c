"""Runs exported SQL predicates in both engines."""

import duckdb
import polars as pl


def evaluate_predicates(frame, predicates):
    """Return the row indices that each predicate selects, after checking that the engines agree."""
    predicates = list(predicates)
    if not predicates:
        return []
    masks = frame.with_columns(
        pl.sql_expr(predicate).alias(f"mask {index}") for index, predicate in enumerate(predicates)
    )[:, frame.width :]
    polars_rows = [mask.fill_null(False).arg_true().to_list() for mask in masks]
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        connection.register("input_rows", frame.to_arrow())
        records = connection.sql(f"SELECT {', '.join(predicates)} FROM input_rows").fetchall()
    duckdb_rows = [[row for row, value in enumerate(mask) if value] for mask in zip(*records)]
    assert polars_rows == duckdb_rows
    return polars_rows
