"""Find the paths that visitors take through a site, and what they do next.

python examples/click_paths.py                    # generated clicks
python examples/click_paths.py clicks.csv         # with the columns visitor, time and page
"""

import argparse
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm

FUNNEL = ["home", "search", "product", "cart", "checkout"]
OTHER_PAGES = ["blog", "help", "offers", "account", "reviews", "stores"]


def generate_clicks(visitor_count: int = 5000) -> pl.DataFrame:
    """Visitors go some way down the funnel, with detours, and now and then take a long break."""
    rng = np.random.default_rng(0)
    shape = visitor_count, 2 * len(FUNNEL)
    pages = np.stack(
        [np.tile(FUNNEL, visitor_count), rng.choice(OTHER_PAGES, visitor_count * 5)], 1
    )
    is_active = (rng.random((visitor_count, len(FUNNEL))) < 0.85).cumprod(1).repeat(2, 1)
    is_clicked = is_active * rng.random(shape) > np.tile([0, 0.7], len(FUNNEL))
    delays = np.where(rng.random(shape) < 0.02, 7200, rng.integers(5, 120, shape))
    return pl.DataFrame(
        {
            "visitor": is_clicked.nonzero()[0],
            "time": pl.Series(delays.cumsum(1)[is_clicked] * 1000, dtype=pl.Duration("ms")),
            "page": pages.reshape(shape)[is_clicked],
        }
    ).with_columns(time=datetime(2026, 3, 2, 9) + pl.col("time"))


def print_paths(title: str, rows: pl.DataFrame) -> None:
    def format_path(name: str) -> pl.Expr:
        return pl.col(name).list.eval(pl.element().list.join(" + ")).list.join(" > ")

    paths = [format_path(name) for name, dtype in rows.schema.items() if dtype == pl.List]
    print(title)
    with pl.Config(fmt_str_lengths=80, tbl_width_chars=140, float_precision=2):
        print(rows.head(5).with_columns(paths))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a CSV file of clicks")
    parser.add_argument("--min-support", type=float, default=0.1)
    options = parser.parse_args()
    if options.file:
        clicks = pl.read_csv(options.file, try_parse_dates=True).cast({"page": pl.String})
    else:
        clicks = generate_clicks()
    visits = pm.mine(pm.mine(clicks).sequences("page", per="visitor", time="time"))

    journeys = visits.sequential_patterns(
        min_support=options.min_support, kind="closed", max_gap="30m"
    ).sort(pl.col("pattern").list.len(), descending=True, maintain_order=True)
    print_paths(
        "The longest journeys with no break of half an hour", journeys["pattern", "support"]
    )

    contiguous_patterns = visits.sequential_patterns(min_support=options.min_support, max_gap=1)
    rules = pm.mine(contiguous_patterns).sequential_rules(min_confidence=0.3)
    print_paths("The very next click", rules["antecedent", "consequent", "confidence"])


if __name__ == "__main__":
    main()
