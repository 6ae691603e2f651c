"""Build a credit scorecard from a raw table: monotonic bins, points, and one SQL expression.

python examples/scorecard.py                            # generated loans, some of which default
python examples/scorecard.py adult.parquet --target income --positive large

It needs the "sklearn" extra, for the logistic regression.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.linear_model import LogisticRegression

import polars_mine as pm

NO_CREDIT_HISTORY = -1
MIN_INFORMATION_VALUE = 0.02
BASE_SCORE, BASE_ODDS, POINTS_TO_DOUBLE_ODDS = 600, 50, 20  # the odds are against the event


def generate_loans(row_count: int = 5000) -> pl.DataFrame:
    """Risk falls with age and income, and rises with late payments. `branch` has no effect."""
    rng = np.random.default_rng(0)
    age, income = rng.integers(18, 75, row_count), rng.lognormal(10.4, 0.5, row_count).round()
    late_payments = np.where(
        rng.random(row_count) < 0.1, NO_CREDIT_HISTORY, rng.poisson(0.7, row_count)
    )
    housing = rng.choice(["owner", "mortgage", "tenant", "parents' home"], row_count)
    log_odds = (
        -2.6
        - (age - 45) / 30
        - np.log(income / 33_000)
        + 0.7 * np.where(late_payments == NO_CREDIT_HISTORY, 2, late_payments)
        + 0.8 * np.isin(housing, ["tenant", "parents' home"])
    )
    return pl.DataFrame(
        {
            "age": age,
            "income": np.where(rng.random(row_count) < 0.08, np.nan, income),
            "late_payments": late_payments,
            "housing": housing,
            "branch": rng.choice(["north", "south", "east", "west"], row_count),
            "defaulted": rng.random(row_count) < 1 / (1 + np.exp(-log_odds)),
        }
    )


def build_steps(names: list[str], target: str, special_values: list[float]) -> list[pm.Step]:
    return [
        pm.Discretize(names, target=target, monotonic=True, bins=6, special_values=special_values),
        pm.EncodeTarget(names, target=target),
    ]


def select_columns(rows: pl.DataFrame, target: str, special_values: list[float]) -> list[str]:
    """Return the columns with enough information value, the strongest first."""
    features = (
        cs.numeric() | cs.boolean() | cs.date() | cs.string(include_categorical=True) | cs.enum()
    )
    binning, _ = build_steps(rows.drop(target).select(features).columns, target, special_values)
    totals = (
        rows.mine.fit(binning).summary().group_by("column").agg(pl.col("information_value").sum())
    )
    totals = totals.sort("information_value", "column", descending=True)
    print("Information value", totals, sep="\n")
    return totals.filter(pl.col("information_value") >= MIN_INFORMATION_VALUE)["column"].to_list()


def fit_scorecard(
    rows: pl.DataFrame, steps: list[pm.Step], target: str
) -> tuple[int, pl.DataFrame]:
    """Return the base points, and each bin with its points and its SQL predicate."""
    encoder, names = pm.to_sklearn(*steps), list(steps[0].columns)
    regression = LogisticRegression().fit(
        encoder.fit_transform(rows[names], rows[target]), rows[target]
    )
    points_per_log_odds = -POINTS_TO_DOUBLE_ODDS / math.log(2)
    coefficient = pl.col("column").replace_strict(names, regression.coef_[0])
    model, bin_keys = encoder.model_, ["column", "label"]
    left_join = {"on": bin_keys, "how": "left", "nulls_equal": True, "maintain_order": "left"}
    bins = (
        model.summary(0, view="sql")
        .join(model.summary(0).select(*bin_keys, "count", "event_rate"), **left_join)
        .join(model.summary(1).select("column", "encoding", label="value"), **left_join)
        .with_columns(
            points=(points_per_log_odds * coefficient * pl.col("encoding")).round().cast(pl.Int64)
        )
        .drop_nulls("points")  # a bin without rows scores 0
    )
    base_log_odds = regression.intercept_[0] + math.log(BASE_ODDS)
    return round(BASE_SCORE + points_per_log_odds * base_log_odds), bins


def format_sql(base_points: int, bins: pl.DataFrame) -> str:
    branches = pl.format("    WHEN {} THEN {}\n", "sql", "points").str.join("")
    cases = bins.group_by("column", maintain_order=True).agg(branches=branches)["branches"]
    return str(base_points) + "".join(f"\n+ CASE\n{text}    ELSE 0 END" for text in cases)


def print_report(table: pl.DataFrame, target: str, special_values: list[float]) -> None:
    """`target` is Boolean. The column selection and the fit never see the test rows."""
    shuffled = table.drop_nulls(target).sample(fraction=1, shuffle=True, seed=0)
    test_rows, train_rows = shuffled[: shuffled.height // 4], shuffled[shuffled.height // 4 :]
    if not (names := select_columns(train_rows, target, special_values)):
        raise SystemExit(f"No column has an information value of {MIN_INFORMATION_VALUE} or more.")
    has_numbers = any(table.schema[name].is_numeric() for name in names)
    steps = build_steps(names, target, special_values if has_numbers else [])
    scores = train_rows.mine.evaluate(
        *steps, LogisticRegression(), columns=names, positive=True, folds=5
    )
    print(
        "Cross-validation",
        scores.select("roc_auc", "average_precision", "log_loss").mean(),
        sep="\n",
    )

    base_points, bins = fit_scorecard(train_rows, steps, target)
    print(
        f"Scorecard, from {base_points} points",
        bins["column", "label", "count", "event_rate", "points"],
        sep="\n",
    )
    sql = format_sql(base_points, bins)
    scored = test_rows.select(event=target, score=pl.sql_expr(sql))
    bands = (
        scored.mine.discretize("score", bins=5)
        .group_by("score")
        .agg(pl.len(), event_rate=pl.col("event").mean())
    )
    print("Test rows, scored by the SQL", bands.sort("score"), "SQL", sql, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a CSV or Parquet file")
    parser.add_argument("--target", default="defaulted", help="the column to predict")
    parser.add_argument("--positive", help="the value of the event, unless it is true or 1")
    parser.add_argument("--special", nargs="*", type=float, default=[], help="codes such as -999")
    arguments = parser.parse_args()
    if arguments.file is None:
        table, arguments.special = generate_loans(), [NO_CREDIT_HISTORY]
    elif arguments.file.suffix == ".parquet":
        table = pl.read_parquet(arguments.file)
    else:
        table = pl.read_csv(arguments.file, infer_schema_length=None)
    if arguments.target not in table:
        parser.error(f"--target must be one of {table.columns}")
    labels = table[arguments.target].cast(pl.String)
    is_event = labels.is_in([arguments.positive] if arguments.positive else ["true", "1", "1.0"])
    if is_event.all() or not is_event.any():
        classes = labels.unique().sort().head(10).to_list()
        parser.error(f"--positive must be one of several classes; found {classes}")
    with pl.Config(
        tbl_rows=-1, float_precision=3, tbl_hide_dataframe_shape=True, fmt_str_lengths=50
    ):
        print_report(table.with_columns(is_event), arguments.target, arguments.special)


if __name__ == "__main__":
    main()
