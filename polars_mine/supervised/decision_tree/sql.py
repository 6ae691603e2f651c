"""Exports each leaf of a tree as an SQL predicate that selects the rows that reach it."""

import polars as pl

from polars_mine.core.bins import is_indexed_bins
from polars_mine.core.numeric import get_ticks_per_day
from polars_mine.core.sql import (
    OPERAND_PLACEHOLDER,
    SqlColumn,
    build_sql_columns,
    format_literals,
    substitute_operand,
)
from polars_mine.core.step import Tables
from polars_mine.supervised.decision_tree.export import (
    gather_parent_splits,
    join_terms,
    list_leaf_conditions,
    list_left_categories,
)
from polars_mine.supervised.decision_tree.tables import get_terms
from polars_mine.supervised.decision_tree.thresholds import convert_from_ticks


def summarize_sql(tables: Tables, schema: pl.Schema) -> pl.DataFrame:
    """Return the "group", "sql" and "prediction" of each leaf. `schema` has the feature columns."""
    nodes, columns, terms = tables["nodes"], build_sql_columns(schema), get_terms(tables)
    operands = {name: _cast_to_double(column) for name, column in columns.items()}
    magnitudes = format_literals(terms["coefficient"].abs()).str.replace(r"^[\d.]+$", "${0}e0")
    products = magnitudes + " * " + terms["column"].replace(operands)
    splits = nodes.with_row_index().with_columns(
        list_left_categories(tables), combination=join_terms(tables, products)
    )
    predicates = [pl.DataFrame(schema={"index": pl.UInt32, "left": pl.String, "right": pl.String})]
    # Oblique splits form the partition with a null name.
    splits = splits.drop_nulls("column").with_columns(
        pl.when(pl.col("combination").is_null()).then("column")
    )
    for (name,), feature_splits in splits.partition_by("column", as_dict=True).items():
        column = SqlColumn(OPERAND_PLACEHOLDER, pl.Float64()) if name is None else columns[name]
        sides = _format_sides(feature_splits, column)
        if name is None:
            operand = "(" + feature_splits["combination"] + ")"
            sides = sides.select(substitute_operand(pl.all(), pl.lit(operand), column.dtype))
        predicates.append(sides.select(feature_splits["index"], "left", "right"))
    node_sides = nodes.with_row_index().join(
        pl.concat(predicates), on="index", how="left", maintain_order="left"
    )
    parent_splits = gather_parent_splits(tables, node_sides["left"], node_sides["right"])
    parent_splits = parent_splits.with_columns(
        condition=pl.when("is_left").then("left").otherwise("right")
    )
    conditions = list_leaf_conditions(tables, schema, parent_splits, is_exact=True)
    sql = conditions.list.join(" AND ").replace("", "TRUE").alias("sql")
    return nodes.filter(pl.col("column").is_null()).select("group", sql, "prediction")


def _cast_to_double(column: SqlColumn) -> str:
    return column.expression if column.dtype.is_float() else f"CAST({column.expression} AS DOUBLE)"


def _format_sides(splits: pl.DataFrame, column: SqlColumn) -> pl.DataFrame:
    """Return the "left" and "right" predicate of each of `splits`, which are all on `column`."""
    dtype, missing_left = column.dtype, splits["missing_left"]
    if isinstance(dtype, pl.Enum):
        # A label outside the Enum is missing, so only the side without missing values is listed.
        labels, size = pl.lit(dtype.categories.implode()), len(dtype.categories)
        left_count = pl.col("threshold").clip(upper_bound=size).floor().cast(pl.Int64) + 1
        listed = (
            pl.when("missing_left")
            .then(labels.list.slice(left_count))
            .otherwise(labels.list.head(left_count))
        )
        lists = splits.select(listed).to_series()
        inside, outside = (
            column.format_memberships(lists, negate=negate) for negate in (False, True)
        )
        left, right = outside.zip_with(missing_left, inside), inside.zip_with(missing_left, outside)
    elif not splits["categories"].has_nulls():
        lists = splits["categories"]
        left, right = (column.format_memberships(lists, negate=negate) for negate in (False, True))
    else:
        if is_indexed_bins(dtype):
            index = f"SPLIT_PART(CAST({column.expression} AS VARCHAR), ':', 1)"
            column = SqlColumn(f"TRY_CAST({index} AS INTEGER)", pl.Int32())
        elif dtype.is_decimal() and splits["tick_threshold"].is_null().all():
            column = column._replace(expression=_cast_to_double(column))
        left, right = _format_threshold_sides(splits, column)

    def add_missing(predicates: pl.Series, is_included: pl.Series) -> pl.Series:
        only_missing = f"(FALSE OR {column.format_is_missing()})"
        extended = column.include_missing(predicates).replace(
            only_missing, column.format_is_missing()
        )
        return extended.zip_with(is_included, predicates)

    return pl.DataFrame(
        {"left": add_missing(left, missing_left), "right": add_missing(right, ~missing_left)}
    )


def _format_threshold_sides(splits: pl.DataFrame, column: SqlColumn) -> tuple[pl.Series, pl.Series]:
    """Return the predicates of the present values up to, and above, each threshold."""
    dtype, is_finite = column.dtype, splits["threshold"].is_finite()
    bounds = splits["threshold"].set(~is_finite, None)
    if splits["tick_threshold"].is_not_null().any():
        bounds = convert_from_ticks(splits["tick_threshold"], dtype)
    elif dtype.is_temporal():
        bounds = (bounds * get_ticks_per_day(dtype)).floor().cast(pl.Int64).cast(dtype)
    elif dtype == pl.Boolean:
        bounds = bounds >= 1
    unbounded = bounds.clear(len(bounds))
    above = column.format_ranges(bounds, unbounded).set(~is_finite, "FALSE")
    return column.format_ranges(unbounded, bounds), above
