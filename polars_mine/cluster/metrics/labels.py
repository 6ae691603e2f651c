"""Validation and encoding of label columns, and the handling of noise labels."""

from typing import Literal, get_args

import numpy as np
import polars as pl

from polars_mine.core.columns import check_dtypes, require_column, select_column
from polars_mine.core.dtypes import is_text
from polars_mine.core.encoding import encode_values
from polars_mine.core.numeric import is_missing
from polars_mine.core.validation import check_choice
from polars_mine.kernels.runtime.types import Int64Array

NOISE = -1

NoiseRule = Literal["exclude", "cluster"]

LABEL_PARAMETER_DOCS = {
    "cluster": "The column of cluster labels, of any scalar dtype.",
    "noise": '"exclude" omits the rows labeled -1, and "cluster" treats them as one cluster.',
}


def check_labels(schema: pl.Schema, name: str, argument: str, keys: tuple[str, ...]) -> None:
    """Raise unless column `name` has a scalar dtype and is not one of `keys`."""
    require_column(schema, name, argument)
    requirement = f"`{argument}` requires one label per row"
    check_dtypes(
        schema,
        [name],
        _is_scalar_dtype,
        requirement=requirement,
        error_hint="Use integers or strings.",
    )
    if name in keys:
        raise ValueError(f'`{argument}` and `by` both name "{name}". Remove it from `by`.')


def check_noise_rule(noise: object) -> None:
    check_choice("noise", noise, get_args(NoiseRule))


def is_noise(name: str, dtype: pl.DataType) -> pl.Expr:
    """Return whether each label is `NOISE`, as a number or as text."""
    if dtype.is_signed_integer() or dtype.is_float() or dtype.is_decimal():
        return select_column(name).eq_missing(NOISE)
    if is_text(dtype):
        return select_column(name).cast(pl.String).eq_missing(str(NOISE))
    return pl.repeat(False, pl.len())


def is_labeled(name: str, dtype: pl.DataType, noise: NoiseRule = "cluster") -> pl.Expr:
    """Return whether each label is present and, if `noise` is "exclude", is not noise."""
    is_present = ~is_missing(select_column(name), dtype)
    return is_present & ~is_noise(name, dtype) if noise == "exclude" else is_present


def encode_cluster_labels(labels: pl.Series, noise: NoiseRule = "cluster") -> Int64Array:
    """Return codes that sort as `labels` do, with -1 where `is_labeled` is false."""
    is_included = labels.to_frame().select(is_labeled(labels.name, labels.dtype, noise)).to_series()
    return np.where(is_included.to_numpy(), encode_values(labels).codes, np.int64(NOISE))


def _is_scalar_dtype(dtype: pl.DataType) -> bool:
    return not (dtype.is_nested() or dtype.is_object())
