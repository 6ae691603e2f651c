"""Group texts into topics, and describe each by its top terms and its most central text.

python examples/topic_clusters.py                       # generated texts
python examples/topic_clusters.py texts.parquet -k 20   # with `text`, and optionally `embedding`
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm

TOPIC_WORDS = [
    ["invoice", "refund", "charge", "card", "payment", "receipt"],
    ["parcel", "courier", "delivery", "tracking", "address", "late"],
    ["password", "login", "account", "reset", "email", "locked"],
]
COMMON_WORDS = ["the", "my", "is", "please", "help", "with"]


def generate_texts(text_count: int = 900) -> pl.DataFrame:
    """Return support messages that mix the words of one topic with common words."""
    rng = np.random.default_rng(0)
    topic_words = (rng.choice(TOPIC_WORDS[index % 3], 5) for index in range(text_count))
    messages = (rng.permutation([*words, *rng.choice(COMMON_WORDS, 3)]) for words in topic_words)
    return pl.DataFrame({"text": [" ".join(words) for words in messages]})


def describe_topics(texts: pl.DataFrame) -> pl.DataFrame:
    """Return each cluster's size, its most central text, and its most overrepresented terms."""
    weights = texts.select("cluster", "words").explode("words").drop_nulls()
    weights = weights.select(
        "cluster", term=pl.col("words").struct[0], weight=pl.col("words").struct[1]
    )
    share = pl.col("weight") / pl.col("weight").sum().over("term")
    terms = (
        weights.group_by("cluster", "term")
        .agg(pl.col("weight").sum())
        .with_columns(score=pl.col("weight") * share)
        .group_by("cluster")
        .agg(terms=pl.col("term").sort_by("score", "term", descending=True).head(6).str.join(" "))
    )
    topics = texts.group_by("cluster").agg(
        size=pl.len(), example=pl.col("text").sort_by("distance").first()
    )
    return topics.join(terms, on="cluster").sort("cluster")


def main() -> None:
    parser = argparse.ArgumentParser(description="Group texts into described topics.")
    parser.add_argument("file", nargs="?", type=Path, help="a Parquet file")
    parser.add_argument("-k", type=int, default=3, help="the number of topics")
    options = parser.parse_args()
    texts = pl.read_parquet(options.file) if options.file else generate_texts()
    texts = pm.mine(texts.with_columns(words=pm.mine(pl.col("text")).bag_of_words())).tf_idf(
        "words"
    )
    features = "embedding" if "embedding" in texts else "words"
    texts = pm.mine(texts).kmeans(features, options.k, metric="cosine", distance="distance")
    for cluster, size, example, terms in describe_topics(texts).iter_rows():
        print(f"Topic {cluster} ({size:,} texts): {terms}\n    {example}")


if __name__ == "__main__":
    main()
