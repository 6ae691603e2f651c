"""Monotonic bins, target encoding and the Yeo-Johnson transform.

optbinning has no build for this Python. Set OPTBINNING_PYTHON to an interpreter that has it and
pyarrow.
"""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

import polars_mine as pm
from benchmarks.harness import ComparisonBenchmark, Implementation, get_dataset_path, read_dataset

ROW_COUNT = 1_000_000
# Prints each column's information value, after one fit for each line of its input.
OPTBINNING_SCRIPT = """
import json, sys
import pandas as pd
from optbinning import OptimalBinning

rows = pd.read_parquet(sys.argv[1]).dropna(subset="income")
events = (rows.pop("income") == "large").to_numpy().astype(int)
columns = [values.to_numpy() for _, values in rows.items()]
options = {"monotonic_trend": "auto_asc_desc", "min_bin_size": 0.05}
for _ in sys.stdin:
    information_values = []
    for values in columns:
        dtype = "categorical" if values.dtype == object else "numerical"
        binning = OptimalBinning(dtype=dtype, max_n_bins=json.loads(sys.argv[2]), **options)
        table = binning.fit(values, events).binning_table
        table.build()
        information_values.append(table.iv)
    print(json.dumps(information_values), flush=True)
"""


def prepare_bins(bin_count):
    rows = read_dataset("tables/adult").drop_nulls("income")
    step = pm.Discretize(
        cs.all(), target="income", positive="large", monotonic=True, bins=bin_count
    )

    def sum_information_values(summary):
        totals = summary.group_by("column", maintain_order=True).agg(pl.sum("information_value"))
        return totals["information_value"].to_list()

    return Implementation(lambda: rows.mine.fit(step).summary(), sum_information_values)


def prepare_optbinning(bin_count):
    python = os.environ.get("OPTBINNING_PYTHON", sys.executable)
    arguments = [str(get_dataset_path("tables/adult")), json.dumps(bin_count)]
    process = subprocess.Popen(
        [python, "-I", "-c", OPTBINNING_SCRIPT, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def fit_columns():
        print(file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    fit_columns()  # waits for the imports
    return Implementation(fit_columns, list)


def is_at_least(our_result, peer_result):
    return bool(np.all(np.array(our_result) >= np.array(peer_result) - 1e-9))


def generate_categories():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 1000, (4, ROW_COUNT))
    is_event = rng.random(ROW_COUNT) < codes[0] / 1000
    return pl.DataFrame(list(codes)).cast(pl.String), is_event


def compute_deviations(result):
    return np.asarray(result).std(axis=0)[:1]


def prepare_encoding():
    features, is_event = generate_categories()
    rows = features.with_columns(y=is_event)
    return Implementation(
        lambda: rows.mine.encode_target(features.columns, target="y", method="mean").drop("y"),
        compute_deviations,
    )


def prepare_sklearn_encoding():
    from sklearn.preprocessing import TargetEncoder

    features, is_event = generate_categories()
    matrix = features.to_numpy()
    return Implementation(
        lambda: TargetEncoder(smooth=10.0).fit_transform(matrix, is_event), compute_deviations
    )


def generate_skewed_numbers():
    return pl.DataFrame(list(np.random.default_rng(0).gamma(2, 50, (4, ROW_COUNT // 10))))


def take_head(result):
    return np.asarray(result[:50])


def prepare_power():
    rows = generate_skewed_numbers()
    return Implementation(
        lambda: rows.mine.normalize(rows.columns, method="yeo_johnson", ddof=0), take_head
    )


def prepare_sklearn_power():
    from sklearn.preprocessing import PowerTransformer

    matrix = generate_skewed_numbers().to_numpy()
    return Implementation(lambda: PowerTransformer().fit_transform(matrix), take_head)


BENCHMARKS = [
    *(
        ComparisonBenchmark(
            "Monotonic bins",
            f"adult, 14 columns, {description}",
            partial(prepare_bins, bin_count),
            {"optbinning": partial(prepare_optbinning, bin_count)},
            10,
            compare_results=is_at_least,
        )
        for bin_count, description in ((5, "at most 5 bins"), (None, "any bin count"))
    ),
    ComparisonBenchmark(
        "Target encoding",
        "1M x 4 text columns",
        prepare_encoding,
        {"scikit-learn": prepare_sklearn_encoding},
        2,
        compare_results=partial(np.allclose, rtol=0.01),
    ),
    ComparisonBenchmark(
        "Yeo-Johnson",
        "100k x 4",
        prepare_power,
        {"scikit-learn": prepare_sklearn_power},
        2,
        compare_results=partial(np.allclose, atol=1e-4),
    ),
]
