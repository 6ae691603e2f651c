"""Whatever a verb is given, it answers or raises an error of its own.

One case of each verb runs by default; setting POLARS_MINE_EXAMPLES runs them all.
"""

import inspect
import os
import traceback
from functools import partial
from pathlib import Path

import polars as pl
import pytest
from polars.exceptions import ColumnNotFoundError

import polars_mine as pm
from tests.contract.cases import load_cases

pytestmark = pytest.mark.filterwarnings("ignore:.* found .* clusters:UserWarning")

PACKAGE = Path(pm.__file__).parent
THOROUGH = "POLARS_MINE_EXAMPLES" in os.environ
CASES = (
    load_cases() if THOROUGH else list({case.verb: case for case in load_cases()[::-1]}.values())
)
parametrize_cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)

row = pl.int_range(pl.len())
small = row * row % 7
with_nulls = pl.when(row % 5 > 0).then(small)
UNUSUAL_COLUMNS = {
    "Int8": (with_nulls * 42 - 128).cast(pl.Int8),
    "UInt64": pl.lit(2**64 - 1, pl.UInt64) - small.cast(pl.UInt64),
    "Int128": small.cast(pl.Int128) * 2**100,
    "Float32": with_nulls.cast(pl.Float32),
    "huge": (small - 2.0) * 8e307,
    "tiny": small * 5e-324,
    "infinite": 1 / small,
    "NaN": small * float("nan"),
    "constant": small * 0.0,
    "all null": pl.when(row < 0).then(small),
    "Null": pl.repeat(None, pl.len()),
    "Boolean": with_nulls > 1,
    "Decimal": with_nulls.cast(pl.Decimal(10, 2)),
    "Date": with_nulls.cast(pl.Date),
    "Datetime": (with_nulls * 10**9).cast(pl.Datetime("ms", "Asia/Tokyo")),
    "Duration": with_nulls.cast(pl.Duration("ns")),
    "Time": with_nulls.cast(pl.Time),
    "String": with_nulls.cast(pl.String),
    "Categorical": with_nulls.cast(pl.String).cast(pl.Categorical),
    "Enum": with_nulls.cast(pl.String).cast(pl.Enum(list("9876543210"))),
    "Binary": with_nulls.cast(pl.String).cast(pl.Binary),
    "Struct": pl.struct(a=with_nulls),
    "Array": pl.when(row % 4 > 0).then(pl.concat_arr(with_nulls, small)),
    "List": pl.when(row % 4 > 0).then(pl.concat_list(with_nulls, small, row % 3)),
    "List of floats": pl.concat_list(small / 2),
    "List of lists": pl.list(pl.list(with_nulls, small)),
    "empty lists": pl.concat_list(small).list.head(0),
}
INVALID_OPTIONS = [
    -1,
    0,
    2.5,
    float("nan"),
    float("inf"),
    10**30,
    True,
    "junk",
    [],
    [1, "a"],
    {},
    None,
]


def describe_fault(run):
    """Describe what `run` raised, unless it is an error that the package raised on purpose."""
    try:
        result = run()
        if isinstance(result, pl.LazyFrame):
            assert result.collect().schema == result.collect_schema()
    except (Exception, pl.exceptions.PanicException) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_deliberate = PACKAGE in Path(origin.filename).parents and origin.line.startswith("raise")
        is_expected_type = isinstance(
            error, TypeError | ValueError | ColumnNotFoundError | pm.LimitError
        )
        if not (is_deliberate and is_expected_type):
            return f"{error!r:.120} at {Path(origin.filename).name}:{origin.lineno}"
    return None


def assert_no_faults(runs):
    faults = [f"{label}: {fault}" for label, run in runs if (fault := describe_fault(run))]
    assert not faults, "\n".join(faults)


def list_used_columns(case):
    named_columns = [
        name for name in case.frame.columns if repr(name) in repr((case.args, case.options))
    ]
    other_columns = [name for name in case.frame.columns if name != "shop"]
    names = named_columns or other_columns
    return names if THOROUGH else names[:1]


@parametrize_cases
def test_columns_of_every_dtype(case):
    frame = case.frame.head(40).lazy()
    assert_no_faults(
        (f"{name} as {label}", partial(case, frame.with_columns(unusual.alias(name))))
        for name in list_used_columns(case)
        for label, unusual in UNUSUAL_COLUMNS.items()
    )


@parametrize_cases
def test_keys_of_every_kind(case):
    dtype_names = ["NaN", "Null", "Boolean", "Datetime", "Enum", "Struct", "List"] * case.takes_by
    frame = case.frame.head(40).lazy()
    assert_no_faults(
        (dtype_name, partial(case, frame.with_columns(shop=UNUSUAL_COLUMNS[dtype_name]), by="shop"))
        for dtype_name in dtype_names
    )


@parametrize_cases
def test_very_few_rows(case):
    frames = {"one": case.frame[:1], "two": case.frame[:2], "alike": case.frame[[0] * 12]}
    assert_no_faults((label, partial(case, frame)) for label, frame in frames.items())


@parametrize_cases
def test_options_of_the_wrong_kind(case):
    frame = case.frame.head(40).lazy()
    parameters = inspect.signature(getattr(frame.mine, case.verb)).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    # The checks come at the call, so a plan that is accepted is run only in the thorough mode.
    finish = (lambda plan: plan) if THOROUGH else (lambda plan: None)
    assert_no_faults(
        (f"{name}={value!r}", lambda unusual={name: value}: finish(case(frame, **unusual)))
        for name in names
        for value in INVALID_OPTIONS
    )
