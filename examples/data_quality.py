"""Report on a table's missing values, outliers, misspellings and repeated rows.

python examples/data_quality.py                  # generated customers with planted faults
python examples/data_quality.py table.parquet    # or a CSV file
python examples/data_quality.py table.csv --ignore id --radius 0.01
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

import polars_mine as pm

TOWNS = ["Aberdeen", "Bristol", "Cardiff", "Coventry", "Norwich", "Sheffield"]
MIN_WORD_LENGTH = 6  # shorter ones are often one letter apart on purpose
MAX_DISTINCT_WORDS = 20_000  # a column with more distinct values holds ids or free text
LABELS = cs.string() | cs.categorical() | cs.enum()


def generate_customers(row_count: int = 2000) -> pl.DataFrame:
    """Plant missing ages, two impossible ones, a misspelt town and five rows entered twice."""
    rng = np.random.default_rng(0)
    customers = pl.DataFrame(
        {
            "age": pl.Series(rng.integers(18, 80, row_count))
            .scatter(range(100, 140), None)
            .scatter([7, 8], [420, 999]),
            "income": rng.uniform(20_000, 60_000, row_count).round(2),
            "town": pl.Series(rng.choice(TOWNS, row_count)).scatter([20, 21, 22], "Shefield"),
        }
    )
    return pl.concat([customers, customers[50:55]])


def read_table(file: Path | None) -> pl.DataFrame:
    if file is None:
        return generate_customers()
    if file.suffix == ".parquet":
        return pl.read_parquet(file)
    return pl.read_csv(file, infer_schema_length=None)


def find_outlying_values(numbers: pl.DataFrame) -> pl.DataFrame:
    """Score each column separately, by stacking the columns and grouping on their names."""
    values = numbers.cast(pl.Float64).unpivot(variable_name="column")
    flagged = pm.mine(values).outliers("value", by="column").filter("outlier")
    most_extreme = pl.col("value").top_k_by("outlier_score", 1).first()
    return flagged.group_by("column", maintain_order=True).agg(
        outliers=pl.len(), worst=most_extreme
    )


def find_outlying_rows(numbers: pl.DataFrame) -> pl.DataFrame:
    scored = pm.mine(numbers).outliers(cs.all(), method="knn", scale="zscore")
    flagged = scored.with_row_index("row number").filter("outlier").drop("outlier")
    return flagged.sort("outlier_score", descending=True, maintain_order=True).head(5)


def find_misspellings(labels: pl.DataFrame) -> pl.DataFrame:
    """List the values of a column that are one edit apart, the commonest first."""
    words = (
        labels.cast(pl.String)
        .unpivot(variable_name="column")
        .filter(pl.col("value").str.len_chars() >= MIN_WORD_LENGTH)
        .group_by("column", "value")
        .len("rows")
        .filter(pl.len().over("column") <= MAX_DISTINCT_WORDS)
        .sort("rows", "column", "value", descending=[True, False, False])
    )
    labeled = pm.mine(words).duplicates("value", metric="levenshtein", radius=1, by="column")
    variants = labeled.group_by("column", "duplicate_group", maintain_order=True).agg(pl.all())
    return variants.filter(pl.col("value").list.len() > 1).drop("duplicate_group")


def find_duplicate_rows(table: pl.DataFrame, radius: float) -> pl.DataFrame:
    labeled = pm.mine(table).duplicates(cs.all(), metric="gower", radius=radius)
    numbered = labeled.select("duplicate_group").with_row_index("rows").drop_nulls()
    duplicate_sets = numbered.group_by("duplicate_group", maintain_order=True).agg("rows")
    return duplicate_sets.select("rows").filter(pl.col("rows").list.len() > 1)


def build_report(table: pl.DataFrame, radius: float) -> dict[str, pl.DataFrame]:
    numbers, labels = table.select(cs.numeric()), table.select(LABELS)
    summary_columns = ["column", "dtype", "missing", "distinct", "mode", "min", "median", "max"]
    sections = {"Columns": pm.mine(table).summary().select(summary_columns)}
    if numbers.width:
        sections["Columns with outlying values"] = find_outlying_values(numbers)
        sections["Rows farthest from all others"] = find_outlying_rows(numbers)
    if labels.width:
        sections["Possible misspellings"] = find_misspellings(labels)
    features = table.select(cs.numeric() | cs.boolean() | cs.date() | cs.datetime() | LABELS)
    return sections | {"Sets of repeated rows": find_duplicate_rows(features, radius)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a Parquet or CSV file")
    parser.add_argument("--ignore", nargs="*", default=[], help="columns such as ids")
    parser.add_argument("--radius", type=float, default=0.0, help="Gower distance of a repeat")
    options = parser.parse_args()
    try:
        sections = build_report(read_table(options.file).drop(options.ignore), options.radius)
    except (OSError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        parser.exit(1, f"{error}\n")

    with pl.Config(
        tbl_rows=20,
        tbl_cols=12,
        tbl_width_chars=140,
        float_precision=2,
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
    ):
        for title, section in sections.items():
            print(f"{title}: {section.height:,}", section if section.height else "", sep="\n")


if __name__ == "__main__":
    main()
