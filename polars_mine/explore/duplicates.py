"""The `duplicates` verb: exact and approximate duplicate detection."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.numbering import number_clusters_by_first_row
from polars_mine.core.arrays import argsort_stable, compute_offsets
from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_name_conflicts,
    require_column,
    select_schema,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.lazy import Dtypes, add_columns
from polars_mine.core.numeric import compute_complete_mask
from polars_mine.core.validation import check_distance, check_option_applies, check_string
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import BoolArray, Int64Array
from polars_mine.neighbors.approximation import (
    APPROXIMATION_PARAMETER_DOCS,
    check_approximation_applies,
    check_approximation_options,
)
from polars_mine.neighbors.components import label_components
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.inputs import MetricInput, resolve_metric_input
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
    get_feature_widths,
)
from polars_mine.neighbors.points import gather_points
from polars_mine.neighbors.precision import has_wide_values, rank_natively
from polars_mine.statistics.scaling import Scale


def _split_incomplete_components(
    points: Points, components: Int64Array, radius: float
) -> Int64Array:
    """Split the Gower `components` that are connected only through missing values.

    (null, x) is at distance 0 from both (ann, x) and (bob, x). It may join one but must not link
    them. Rows with the same missingness pattern are linked into subcomponents. A component with two
    subcomponents is a direct match and is kept. In a larger one, each subcomponent joins the
    nearest row within `radius` whose present columns are a strict superset of its own.
    """
    is_missing = np.isnan(points.rows)[:, points.weights > 0]
    is_affected = np.bincount(components, is_missing.any(axis=1)) > 0
    rows = np.flatnonzero((is_affected & (np.bincount(components) > 2))[components])
    if not len(rows):
        return components
    masks, mask_ids = np.unique(is_missing[rows], axis=0, return_inverse=True)
    order = argsort_stable(components[rows], mask_ids)
    rows, mask_ids = rows[order], mask_ids[order]
    component_ids = np.unique(components[rows], return_inverse=True)[1]
    is_first = np.diff(component_ids * len(masks) + mask_ids, prepend=-1) > 0
    offsets = np.append(np.flatnonzero(is_first), len(rows))
    subcomponents = (
        NeighborIndex(gather_points(points, rows, offsets))
        .find_density_components(radius, 0)
        .labels
    )
    subcomponent_counts = np.bincount(component_ids[np.unique(subcomponents, return_index=True)[1]])
    is_split = (subcomponent_counts > 2)[component_ids]

    def select_points(is_selected: BoolArray) -> tuple[Int64Array, Points]:
        indices = np.flatnonzero(is_selected)
        indices = indices[argsort_stable(component_ids[indices], rows[indices])]
        sizes = np.bincount(component_ids[indices], minlength=len(subcomponent_counts))
        return indices, gather_points(points, rows[indices], compute_offsets(sizes))

    roots = np.arange(len(rows))
    present_ids = np.unique(mask_ids[is_split])
    for mask_id in present_ids[np.argsort(masks[present_ids].sum(axis=1), kind="stable")]:
        is_strict_superset = (masks <= masks[mask_id]).all(axis=1)
        is_strict_superset[mask_id] = False
        if not (is_candidate := is_split & is_strict_superset[mask_ids]).any():
            continue
        candidate_indices, candidates = select_points(is_candidate)
        query_indices, queries = select_points(is_split & (mask_ids == mask_id))
        matches = NeighborIndex(candidates).find_nearest(1, queries, radius=radius)
        distance_order = np.argsort(matches.distances, kind="stable")
        merged_ids, first_indices = np.unique(
            subcomponents[query_indices[matches.query_indices[distance_order]]], return_index=True
        )
        roots[merged_ids] = roots[
            subcomponents[candidate_indices[matches.points[distance_order[first_indices]]]]
        ]
    result = components.copy()
    result[rows[is_split]] = len(components) + roots[subcomponents[is_split]]
    return result


@include_parameter_docs(METRIC_PARAMETER_DOCS, APPROXIMATION_PARAMETER_DOCS)
def duplicates(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    radius: float | timedelta = 0.0,
    target: str | None = None,
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    approximate: bool = False,
    seed: int = 0,
    name: str = "duplicate_group",
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Label the groups of rows that are equal or within `radius` of each other.

    Parameters
    ----------
    columns
    radius
        The maximum distance between linked rows. Links are transitive. On temporal columns, it is a
        number of days or a `timedelta`.
    target
        A column on which matching rows should agree. It is not measured, and adds the Boolean
        column `inconsistent`, or `{name}_inconsistent` if `name` is set.
    metric
    scale
    column_weights
    p
    window
    approximate
    seed
    name
    by
        Link rows only within each group.

    Returns
    -------
    DataFrame or LazyFrame
        The input with the Int32 column `duplicate_group`. Labels start at 0 in each group of `by`,
        in order of first row, and a unique row has its own label. A row with a missing value gets
        null. Under "gower" it may join one duplicate group, but never links two. `inconsistent` is
        true in a group with two different values of `target`, not counting missing ones.

    Examples
    --------
    >>> people = pl.DataFrame({"name": ["Jon Smith", "Ann Lee", "John Smith", None]})
    >>> people.mine.duplicates("name", metric="levenshtein", radius=1)
    shape: (4, 2)
    ┌────────────┬─────────────────┐
    │ name       ┆ duplicate_group │
    │ ---        ┆ ---             │
    │ str        ┆ i32             │
    ╞════════════╪═════════════════╡
    │ Jon Smith  ┆ 0               │
    │ Ann Lee    ┆ 1               │
    │ John Smith ┆ 0               │
    │ null       ┆ null            │
    └────────────┴─────────────────┘
    """
    check_distance("radius", radius, allow_zero=True)
    check_string("name", name)
    schema = frame.collect_schema()
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    outputs: Dtypes = {name: pl.Int32}
    targets = [] if target is None else [target]
    if target is not None:
        check_string("target", target)
        require_column(schema, target, "target")
        flag_name = "inconsistent" if name == "duplicate_group" else f"{name}_inconsistent"
        outputs = {name: pl.Int32, flag_name: pl.Boolean}
    metric_input = resolve_metric_input(
        "duplicates", schema, columns, metric_options, by, exclude=targets
    )
    check_name_conflicts(schema, outputs)
    max_distance = metric_input.convert_radius(radius, schema)
    check_approximation_options(approximate, seed)
    check_approximation_applies(
        approximate, metric_options, select_schema(schema, metric_input.names)
    )
    check_option_applies(
        "approximate", approximate, default=False, applies=max_distance > 0, requires="`radius` > 0"
    )
    callback = partial(
        _label_duplicates,
        *(metric_input, max_distance, seed if approximate else None, target, tuple(outputs)),
    )
    input_columns = (*metric_input.input_columns, *targets)
    return add_columns(frame, "duplicates", input_columns, callback, outputs, by=metric_input.keys)


def _label_duplicates(
    metric_input: MetricInput,
    radius: float,
    approximation_seed: int | None,
    target: str | None,
    output_names: tuple[str, ...],
    rows: pl.DataFrame,
) -> pl.DataFrame:
    native_keys: list[pl.Series] = []
    if radius == 0:
        metric_input, rows, native_keys = _prepare_exact_match(metric_input, rows)
    _, groups, points = metric_input.prepare_sides(rows)[0]
    components = label_components(points, radius, approximation_seed)
    if metric_input.metric_options.metric == "gower":
        components = _split_incomplete_components(points, components, radius)
    if native_keys:
        components = _split_by_keys(components, groups.sort_by_group(pl.DataFrame(native_keys)))
    clusters = number_clusters_by_first_row(groups, components)
    columns = [pl.Series(clusters.labels)]
    if target is not None:
        targets = groups.sort_by_group(rows[target].to_frame("target"))
        columns.append(_flag_inconsistent_rows(clusters.cluster_indices, targets))
    return groups.restore_row_order(pl.DataFrame(dict(zip(output_names, columns))))


def _flag_inconsistent_rows(components: Int64Array, targets: pl.DataFrame) -> pl.Series:
    """Flag the rows of each component that has several present values in the column "target"."""
    values = targets.with_columns(component=components)
    if (is_present := compute_complete_mask(targets, ["target"])) is not None:
        values = values.filter(is_present)
    value_counts = np.bincount(values.unique()["component"].to_numpy(), minlength=len(components))
    return pl.Series(value_counts[components] > 1)


def _prepare_exact_match(
    metric_input: MetricInput, rows: pl.DataFrame
) -> tuple[MetricInput, pl.DataFrame, list[pl.Series]]:
    """Prevent rounding from merging distinct values at radius 0.

    Return the adjusted `metric_input` and `rows`, and the columns that must also be exactly equal.
    """
    metric_options, features = metric_input.metric_options, rows[list(metric_input.names)]
    if (
        metric_options.is_minkowski or metric_options.metric == "mahalanobis"
    ) and metric_options.scale not in (
        "l1",
        "l2",
    ):
        # Scaling a column does not change which of its values are equal.
        metric_options = replace(metric_options, scale=None)
    weights = metric_options.expand_weights(features.schema)[
        np.cumsum(get_feature_widths(features.schema)) - 1
    ]
    wide_columns = [series for series in features if has_wide_values(series)]
    if metric_options.is_shift_invariant:
        return (
            replace(metric_input, metric_options=metric_options),
            rows.with_columns(map(rank_natively, wide_columns)),
            [],
        )
    weight_by_name = dict(zip(features.columns, weights))
    return (
        metric_input,
        rows,
        [series for series in wide_columns if weight_by_name[series.name] > 0],
    )


def _split_by_keys(components: Int64Array, keys: pl.DataFrame) -> Int64Array:
    rows = pl.DataFrame({"set": components, "key": keys.to_struct()}).to_struct()
    return rows.rank("dense").cast(pl.Int64).to_numpy()
