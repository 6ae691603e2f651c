"""Rank the columns of a table, compare classifiers, and test a small tree on rows held back.

python examples/classification.py                       # generated subscribers, some of whom leave
python examples/classification.py table.parquet --target survived
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

import polars_mine as pm

FEATURES = cs.numeric() | cs.boolean() | cs.string(include_categorical=True) | cs.enum()


def generate_subscribers(row_count: int = 2000) -> pl.DataFrame:
    """Those who complain leave, as do new ones on a monthly plan. The other columns say nothing."""
    rng = np.random.default_rng(0)
    months, complaints = rng.integers(1, 60, row_count), rng.poisson(1.2, row_count)
    plan = rng.choice(["monthly", "yearly", "family"], row_count)
    at_risk = (complaints > 2) | ((plan == "monthly") & (months < 24))
    return pl.DataFrame(
        {
            "months": months,
            "weeks": 4 * months + rng.integers(0, 4, row_count),
            "complaints": complaints,
            "plan": plan,
            "region": rng.choice(["north", "south", "east", "west"], row_count),
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(45, 12, row_count)),
            **{f"survey_{i}": rng.normal(size=row_count) for i in range(4)},
            "left": rng.random(row_count) < np.where(at_risk, 0.9, 0.05),
        }
    )


def print_report(table: pl.DataFrame, target: str, feature_count: int) -> None:
    shuffled = table.drop_nulls(target).sample(fraction=1, shuffle=True, seed=0)
    test_row_count = shuffled.height // 4
    test_rows, training = shuffled[:test_row_count], pm.mine(shuffled[test_row_count:])

    selection_step = pm.SelectFeatures(
        FEATURES, target=target, task="classify", k=feature_count, max_correlation=0.9
    )
    tree = pm.DecisionTree(FEATURES, target=target, task="classify")
    pruned_tree = pm.DecisionTree(FEATURES, target=target, task="classify", ccp_alpha=0.005)
    knn = pm.KNN(FEATURES, target=target, task="classify", metric="gower", k=15)
    chains: dict[str, list[pm.Step]] = {
        "full tree": [tree],
        "neighbors": [knn],
        "selection, neighbors": [selection_step, knn],
        "selection, pruned tree": [selection_step, pruned_tree],
    }
    print("Cross-validated accuracy:")
    for name, steps in chains.items():
        folds = training.evaluate(*steps, folds=5)
        print(f"  {name}: {folds.select(pl.mean('accuracy')).item():.1%}")

    model = training.fit(selection_step, pruned_tree)
    print("The features, as ranked on the training rows:", model.summary(0), sep="\n")
    print("The pruned tree:", model.summary(), sep="\n")
    predicted = pm.mine(test_rows).apply(model)
    print("On the rows held back:", pm.mine(predicted).confusion(target), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a Parquet or CSV file")
    parser.add_argument("--target", default="left", help="the column of classes")
    parser.add_argument("--keep", type=int, default=3, help="how many features to select")
    options = parser.parse_args()

    try:
        table = generate_subscribers()
        if options.file is not None:
            read = pl.read_parquet if options.file.suffix == ".parquet" else pl.read_csv
            table = read(options.file)
        with pl.Config(fmt_str_lengths=90, tbl_width_chars=150, tbl_rows=20, float_precision=3):
            print_report(table, options.target, options.keep)
    except (OSError, TypeError, ValueError, pl.exceptions.PolarsError, pm.LimitError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
