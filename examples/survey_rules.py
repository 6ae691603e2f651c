"""Print the strongest rules in a table of mixed numbers and labels, from one lazy chain.

python examples/survey_rules.py                                # a generated travel survey
python examples/survey_rules.py people.parquet --ignore id name
python examples/survey_rules.py people.csv --then "commute=bike"
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

import polars_mine as pm


def generate_survey(respondent_count: int = 5_000) -> pl.DataFrame:
    """The young in the city mostly cycle, and the better paid in the country mostly drive."""
    rng = np.random.default_rng(0)
    age, income = (
        rng.integers(18, 78, respondent_count),
        rng.lognormal(10.4, 0.4, respondent_count).round(),
    )
    home = rng.choice(["city", "suburb", "country"], respondent_count)
    commute = rng.choice(["bike", "bus", "car", "foot"], respondent_count)
    is_typical = rng.random(respondent_count) < 0.85
    commute[is_typical & (home == "city") & (age < 38)] = "bike"
    commute[is_typical & (home == "country") & (income > 39_000)] = "car"
    survey = pl.DataFrame({"age": age, "income": income, "home": home, "commute": commute})
    return survey.select(
        answers.set(pl.Series(rng.random(respondent_count) < 0.03), None) for answers in survey
    )


def find_rules(table: pl.LazyFrame, options: argparse.Namespace) -> pl.LazyFrame:
    if numbers := table.select(cs.numeric() | cs.date() | cs.datetime()).collect_schema().names():
        table = pm.mine(table).impute(numbers, method="median")
        table = pm.mine(table).discretize(numbers, bins=options.bins)
    # A missing label needs no filling: it just gives no item.
    rules = pm.mine(pm.mine(table).itemize()).rules(
        "items",
        min_support=options.min_support,
        min_confidence=options.min_confidence,
        max_len=3,
        max_consequent_len=1,
        consequent=options.then,
    )
    return pm.mine(rules).prune_rules("redundant")


def read_table(file: Path | None) -> pl.LazyFrame:
    if file is None:
        return generate_survey().lazy()
    if file.suffix == ".parquet":
        return pl.scan_parquet(file)
    return pl.scan_csv(file, infer_schema_length=None, try_parse_dates=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="Parquet, or CSV with a header")
    parser.add_argument("--ignore", nargs="+", default=[], help="columns to leave out")
    parser.add_argument("--then", nargs="+", help='the conclusions wanted, as "column=value"')
    parser.add_argument("--bins", type=int, default=3)
    parser.add_argument("--min-support", type=float, default=0.05)
    parser.add_argument("--min-confidence", type=float, default=0.7)
    options = parser.parse_args()

    try:
        rules = find_rules(read_table(options.file).drop(options.ignore), options).collect()
    except (OSError, TypeError, ValueError, pl.exceptions.PolarsError, pm.LimitError) as error:
        parser.exit(1, f"{error}\n")

    print(f"{rules.height:,} rules. Those with the most lift:")
    for rule in rules.sort("lift", descending=True, maintain_order=True).head(10).to_dicts():
        sides = (" and ".join(rule[side]) for side in ("antecedent", "consequent"))
        statistics = "{count:,} rows, confidence {confidence:.2f}, lift {lift:.2f}".format(**rule)
        print(f"  {' => '.join(sides)}  ({statistics})")


if __name__ == "__main__":
    main()
