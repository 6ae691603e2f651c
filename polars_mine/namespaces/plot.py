"""Binds the charts. Importing this module imports Altair."""

from typing import Any

from polars_mine.namespaces.binding import FrameAccessor, bind_eager_method
from polars_mine.plot import (
    bins,
    contours,
    curves,
    diagnostics,
    distributions,
    flow,
    heatmaps,
    histogram,
    ordered_heatmaps,
    patterns,
    profiles,
    scatter,
    series,
    subgroups,
    trees,
    trends,
)


class PlotNamespace(FrameAccessor[Any]):
    """The charts of `df.mine.plot` and `lf.mine.plot`."""

    itemsets = bind_eager_method(lambda: patterns.itemsets)
    rules = bind_eager_method(lambda: patterns.rules)
    trend = bind_eager_method(lambda: trends.trend)
    flow = bind_eager_method(lambda: flow.flow)
    scatter = bind_eager_method(lambda: scatter.scatter)
    scatter_matrix = bind_eager_method(lambda: scatter.scatter_matrix)
    locations = bind_eager_method(lambda: scatter.locations)
    contours = bind_eager_method(lambda: contours.contours)
    series = bind_eager_method(lambda: series.series)
    profile = bind_eager_method(lambda: profiles.profile)
    parallel = bind_eager_method(lambda: profiles.parallel)
    star = bind_eager_method(lambda: profiles.star)
    similarity = bind_eager_method(lambda: ordered_heatmaps.similarity)
    heatmap = bind_eager_method(lambda: ordered_heatmaps.heatmap)
    silhouette = bind_eager_method(lambda: diagnostics.silhouette)
    elbow = bind_eager_method(lambda: diagnostics.elbow)
    k_distances = bind_eager_method(lambda: diagnostics.k_distances)
    dendrogram = bind_eager_method(lambda: trees.dendrogram)
    histogram = bind_eager_method(lambda: histogram.histogram)
    distribution = bind_eager_method(lambda: distributions.distribution)
    subgroups = bind_eager_method(lambda: subgroups.subgroups)
    tree = bind_eager_method(lambda: trees.tree)
    confusion = bind_eager_method(lambda: heatmaps.confusion)
    roc = bind_eager_method(lambda: curves.roc)
    precision_recall = bind_eager_method(lambda: curves.precision_recall)
    bins = bind_eager_method(lambda: bins.bins)
    scree = bind_eager_method(lambda: diagnostics.scree)
    correlation = bind_eager_method(lambda: heatmaps.correlation)
