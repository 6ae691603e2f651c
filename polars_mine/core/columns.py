"""Resolution and validation of column arguments."""

from collections.abc import Callable, Iterable, Sequence

import polars as pl
import polars.selectors as cs
from polars.exceptions import ColumnNotFoundError

from polars_mine.core.validation import suggest_name

ColumnNames = str | Sequence[str]
ColumnSelection = ColumnNames | cs.Selector | pl.Expr


def select_column(name: str) -> pl.Expr:
    """Refer to a column by its exact name: `pl.col` reads "*" and "^...$" as patterns."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{pl.escape_regex(name)}$")
    return pl.col(name)


def select_schema(schema: pl.Schema, names: Iterable[str]) -> pl.Schema:
    """Return the schema of the columns `names`, in that order."""
    return pl.Schema({name: schema[name] for name in names})


def require_column(schema: pl.Schema, name: object, argument: str) -> pl.DataType:
    """Return the dtype of the column `name`, or raise an error that names `argument`."""
    if not isinstance(name, str):
        raise TypeError(f"`{argument}` must be a column name; got {name!r}.")
    if name not in schema:
        formatted_names = ", ".join(f'"{column_name}"' for column_name in schema.names()[:20])
        ellipsis = ", ..." if len(schema) > 20 else ""
        raise ColumnNotFoundError(
            f'`{argument}` names "{name}", which is not a column.'
            f"{suggest_name(name, schema.names())} The columns are {formatted_names}{ellipsis}."
        )
    return schema[name]


def to_name_tuple(names: ColumnNames | None, argument: str = "by") -> tuple[str, ...]:
    """Return a name, a sequence of names or None as a tuple without duplicates."""
    if names is None:
        return ()
    name_list = [names] if isinstance(names, str) else names
    if not isinstance(name_list, Sequence) or not all(isinstance(name, str) for name in name_list):
        raise TypeError(f"`{argument}` must be a column name or a list of names; got {names!r}.")
    return tuple(dict.fromkeys(name_list))


def resolve_keys(
    schema: pl.Schema, keys: ColumnNames | None, argument: str = "by"
) -> tuple[str, ...]:
    """Return the validated names of the group key columns."""
    names = to_name_tuple(keys, argument)
    for name in names:
        if require_column(schema, name, argument) == pl.Object:
            raise TypeError(f'`{argument}` cannot group on "{name}", which has dtype Object.')
    return names


def resolve_columns(
    schema: pl.Schema,
    columns: ColumnSelection,
    *,
    exclude: Iterable[str | None] = (),
    argument: str = "columns",
) -> tuple[str, ...]:
    """Return the names that `columns` selects in `schema`, except those in `exclude`."""
    if isinstance(columns, pl.Expr):
        if not columns.meta.is_column_selection():
            raise TypeError(
                f"`{argument}` must be names or a selector; got the expression {columns}. "
                "Compute it with .with_columns() first."
            )
        names = tuple(pl.LazyFrame(schema=schema).select(columns).collect_schema())
    else:
        names = to_name_tuple(columns, argument)
    for name in names:
        require_column(schema, name, argument)
    excluded_names = set(exclude)
    selected_names = tuple(name for name in names if name not in excluded_names)
    if not selected_names:
        reason = "only columns that other arguments use" if names else "no column"
        raise ValueError(f"`{argument}` selects {reason}; got {columns!r}. Name at least one more.")
    return selected_names


def check_dtypes(
    schema: pl.Schema,
    names: Iterable[str],
    is_supported: Callable[[pl.DataType], bool],
    *,
    requirement: str,
    error_hint: str = "",
) -> None:
    """Raise for the first column whose dtype fails `is_supported`.

    `requirement` starts the message, as in "`kmeans` needs numbers".
    """
    for name in names:
        if not is_supported(schema[name]):
            raise TypeError(f'{requirement}, but "{name}" is {schema[name]}. {error_hint}'.strip())


def check_name_conflicts(
    existing_names: Iterable[str], new_names: Iterable[str], error_hint: str = "Pass name="
) -> None:
    """Raise if any of `new_names` is in `existing_names` or occurs twice."""
    seen = set(existing_names)
    for name in new_names:
        if name in seen:
            raise ValueError(
                f'Output column "{name}" already exists. '
                f"{error_hint} to give one of them another name."
            )
        seen.add(name)


def make_unique_name(existing_names: Iterable[str], base_name: str) -> str:
    """Return a name for a temporary column that is not in `existing_names`."""
    names, name = set(existing_names), f"__{base_name}"
    while name in names:
        name += "_"
    return name
