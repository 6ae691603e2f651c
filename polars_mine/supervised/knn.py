"""k-nearest-neighbor classification and regression."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.encoding import EncodedLabels, encode_labels
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.numeric import to_floats
from polars_mine.core.step import BatchTransform, FittedState, Tables
from polars_mine.core.validation import check_choice, check_integer
from polars_mine.kernels.neighbors.votes import NeighborVotes, merge_votes
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.neighbors.base import MetricStep, count_stored_rows
from polars_mine.neighbors.index import NeighborIndex, NeighborLists
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS
from polars_mine.supervised.base import PREDICTOR_PARAMETER_DOCS, DeferredFitResult, Predictor


@include_parameter_docs(PREDICTOR_PARAMETER_DOCS, METRIC_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class KNN(MetricStep, Predictor):
    """Predict `target` by the majority vote, or the mean, of the `k` nearest rows.

    Parameters
    ----------
    columns
    by
    target
    task
    probabilities
    name
    metric
    scale
    column_weights
    p
    window
    k
        The number of neighbors. A group with fewer rows uses all of them.
    weights
        "uniform", or "distance" to weight each neighbor by its inverse distance. Neighbors at
        distance zero then share all the weight.

    Returns
    -------
    The frame with the column `name`, and any columns that `probabilities` requests.

    Notes
    -----
    The verb predicts each row from the other rows, so its accuracy is a leave-one-out estimate. A
    model stores its training rows. Equal distances are ordered by row index, and a tied vote goes
    to the class of the nearest neighbor.

    A row with a missing value gets null. A row without a target is predicted, but is no neighbor.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1, 2, 8, 9, 7], "size": ["small", "small", "big", "big", None]})
    >>> df.mine.knn("x", target="size", k=1)["prediction"].to_list()
    ['small', 'small', 'big', 'big', 'big']
    """

    _: KW_ONLY
    k: int = 5
    weights: Literal["uniform", "distance"] = "uniform"

    verb = "knn"

    def check_options(self) -> None:
        MetricStep.check_options(self)
        Predictor.check_options(self)
        check_integer("k", self.k)
        check_choice("weights", self.weights, ("uniform", "distance"))

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        self.get_output_dtypes(schema)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return super().declare_tables(schema) | {"rows": ("group", "row", "target")}

    def fit_labeled_rows(self, rows: pl.DataFrame, groups: Groups) -> DeferredFitResult:
        (fitted_metric, points), target = self.fit_metric(rows, groups), rows[self.target]

        def compute_result() -> pl.DataFrame:
            neighbors = NeighborIndex(points).find_nearest(self.k)
            return self._predict_from_neighbors(neighbors, self._encode_targets(target))

        def build_tables() -> Tables:
            return {**fitted_metric.tables, "rows": self.pack_rows(rows, groups.ids, target=target)}

        return DeferredFitResult(compute_result, build_tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        fitted_metric, training_rows = (
            self.restore_metric(fitted_state),
            fitted_state.tables["rows"],
        )
        index = NeighborIndex(self.restore_points(fitted_state, training_rows))
        targets = self._encode_targets(training_rows["target"].alias(self.target))
        return lambda rows, groups: self._predict_from_neighbors(
            index.find_nearest(self.k, fitted_metric.build_points(rows, groups)), targets
        )

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.attach_group_keys(count_stored_rows(fitted_state.tables["rows"]))

    def _encode_targets(self, target: pl.Series) -> EncodedLabels | Float64Array:
        is_classifier = self.is_classifier(target.to_frame().schema)
        return encode_labels(target) if is_classifier else to_floats(target)[:, 0]

    def _predict_from_neighbors(
        self, neighbors: NeighborLists, targets: EncodedLabels | Float64Array
    ) -> pl.DataFrame:
        is_uniform = self.weights == "uniform"
        weights = (
            np.ones(len(neighbors.points)) if is_uniform else _compute_distance_weights(neighbors)
        )
        if not isinstance(targets, EncodedLabels):
            return self.build_regression_output(
                neighbors.compute_means(targets.take(neighbors.points), weights)
            )
        labels, query_count = targets.labels, len(neighbors.offsets) - 1
        votes = NeighborVotes(neighbors.offsets, targets.codes.take(neighbors.points), weights)
        vote_offsets, winner_codes = (
            np.zeros(query_count + 1, np.int64),
            np.full(query_count, len(labels), np.uint32),
        )
        merge_votes(votes, np.full(len(labels), -1), vote_offsets, winner_codes)
        if not self.probabilities:
            return labels.extend_constant(None, 1).gather(winner_codes).to_frame(self.name)
        vote_columns = {
            "query": compute_group_ids(vote_offsets),
            "class": labels.gather(votes.classes[: vote_offsets[-1]]),
            "weight": weights[: vote_offsets[-1]],
        }
        return self.build_classification_output(pl.DataFrame(vote_columns), query_count)


def _compute_distance_weights(neighbors: NeighborLists) -> Float64Array:
    # Dividing the smallest distance cannot overflow, and gives exact matches all the weight.
    nearest_distances = neighbors.distances[neighbors.offsets[neighbors.query_indices]]
    weights: Float64Array = np.divide(
        nearest_distances,
        neighbors.distances,
        out=np.ones(len(nearest_distances)),
        where=neighbors.distances > 0,
    )
    return weights
