"""Write reference.md from the namespaces: python -m docs.write_reference"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

import polars_mine as pm
from polars_mine.models.registry import STEP_REGISTRY

PAGE = Path(__file__).with_name("reference.md")
# Each heading, with its link into the manual, and the names under it.
TOPICS = {
    "[Basket files](basket-files.md)": "pm.scan_baskets pm.scan_sequences expr.mine.parse_items",
    "[Itemsets and rules](patterns.md)": (
        "baskets itemize itemsets expand_itemsets rules expr.mine.contains_all"
    ),
    "[Measures of interest](measures.md)": "measures",
    "[Using rules](using-rules.md)": (
        "summarize_rules format_rules prune_rules score_rules compare_rules recommend "
        "evaluate_recommendations"
    ),
    "[Related items and revenue](related-items.md)": (
        "find_related_items find_substitutes find_utility_itemsets"
    ),
    "[Sequences](sequences.md)": (
        "sequences sequential_patterns sequential_rules score_patterns recommend_next "
        "expr.mine.contains_sequence"
    ),
    "[Exploring](exploring.md)": "summary correlation sample cube expr.mine.spectrum",
    "[Outliers and duplicates](outliers-and-duplicates.md)": "outliers duplicates",
    "[Preprocessing](preprocessing.md)": "impute normalize discretize binarize encode_target",
    "[Distances](distances.md)": "distances neighbors expr.mine.distance",
    "[Time series](time-series.md)": "expr.mine.align_series",
    "[Text and baskets as vectors](text.md)": "expr.mine.bag_of_words tf_idf",
    "[Clustering](clustering.md)": "kmeans choose_k bisecting_kmeans birch",
    "[DBSCAN](density.md)": "dbscan k_distances",
    "[Hierarchies](hierarchies.md)": "hierarchical linkage hdbscan kmedoids",
    "[Clustering variants](clustering-variants.md)": (
        "kprototypes gaussian_mixture fuzzy_cmeans consensus bicluster"
    ),
    "[Cluster validation](validation.md)": (
        "describe_clusters silhouette cluster_quality compare_clusters linkage_quality hopkins "
        "measure_stability measure_drift"
    ),
    "[Subgroups and rule lists](subgroups.md)": "find_subgroups rule_classifier",
    "[Supervised learning](supervised-learning.md)": (
        "decision_tree knn evaluate predict_out_of_fold confusion learning_curve"
    ),
    "[Dimensionality reduction](dimensionality-reduction.md)": "select_features pca",
    "[Models](models.md)": "fit apply Model.summary Model.invert Model.update Model.save pm.load",
    "[scikit-learn](scikit-learn.md)": "pm.to_sklearn",
    "[Out-of-core processing](out-of-core.md)": "pm.Batches",
    "[Plots](plots.md)": (
        "plot.itemsets plot.rules plot.trend plot.flow "
        "plot.scatter plot.profile plot.parallel plot.similarity "
        "plot.star plot.heatmap plot.scatter_matrix plot.contours plot.locations plot.series "
        "plot.silhouette plot.elbow plot.k_distances plot.dendrogram plot.histogram "
        "plot.distribution plot.correlation plot.tree plot.subgroups plot.confusion plot.scree "
        "plot.roc plot.precision_recall plot.bins"
    ),
    "The package": "pm.mine pm.warmup pm.show_progress",
}
UNLISTED = ("plot", "pm.Model", "pm.Step", "pm.LimitError")  # a user never calls these
INTRODUCTION = """\
# Reference

Every verb, step and chart. `help(df.mine.kmeans)` gives each one's definition, options, treatment
of nulls and an example.

- A verb is a method of `df.mine`, `lf.mine` and `pm.mine(data)`, which type checkers can see.
- A step, such as `pm.KMeans`, takes the arguments of its verb and goes into `fit`.
- `expr.mine` also stands for `series.mine`. The expression takes the place of `columns` or `items`.
- A job past a limit on results, memory or time raises `pm.LimitError`.

`python -m docs.write_reference` writes this page.
"""


def list_members(prefix: str, owner: object) -> dict[str, Any]:
    return {prefix + name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def format_entry(name: str, function: Callable[..., Any], aliases: list[str]) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = str(inspect.Signature(parameters)).replace("'", '"')
    summary = " ".join(inspect.getdoc(function).split("\n\n")[0].split())
    alias_text = f" Also {' and '.join(f'`{alias}`' for alias in aliases)}." if aliases else ""
    return f"- **`{name}`**`{signature}`\\\n  {summary}{alias_text}"


def render_reference() -> str:
    frame = pl.DataFrame().mine
    unlisted_members = list_members("", frame) | list_members("plot.", frame.plot)
    unlisted_members |= {f"pm.{name}": getattr(pm, name) for name in pm.__all__}
    unlisted_members |= list_members("expr.mine.", pl.first().mine)
    unlisted_members |= {
        name: value for name, value in list_members("Model.", pm.Model).items() if callable(value)
    }
    unlisted_members = {
        name: value for name, value in unlisted_members.items() if name not in UNLISTED
    }
    steps = {step_class.verb: f"pm.{name}" for name, step_class in STEP_REGISTRY.items()}
    sections = [INTRODUCTION]
    for heading, topic_names in TOPICS.items():
        entries = []
        for name in topic_names.split():
            aliases = [
                alias
                for alias in (steps.get(name), f"expr.mine.{name}")
                if alias in unlisted_members
            ]
            entries.append(format_entry(name, unlisted_members[name], aliases))
            for listed_name in (name, *aliases):
                del unlisted_members[listed_name]
        sections.append("\n".join([f"## {heading}\n", *entries, ""]))
    if unlisted_members:
        raise LookupError(
            f"Add {list(unlisted_members)} to TOPICS, under the page that explains them."
        )
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render_reference())
