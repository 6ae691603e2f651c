"""Traversal of a bisecting k-means tree."""

from polars_mine.kernels.kmeans.points import GroupedPoints, find_nearest_row
from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

ROWS_PER_TASK = 1024


@kernel_no_alloc
def find_leaf_nodes(
    points: GroupedPoints,
    children: Int64Array,
    centers: Float64Array,
    nodes: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """Advance each element of `nodes` to the nearer child until it is a leaf.

    `nodes` has shape (row_count,), with -1 for a row without a tree. `centers` has shape
    (node_count, column_count). `children`, of shape (node_count,), holds the index of the first of
    two adjacent children, or -1 for a leaf. A task is `ROWS_PER_TASK` rows.
    """
    task = claim_task(task_queue)
    while task >= 0:
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(nodes))):
            while nodes[row] >= 0 and children[nodes[row]] >= 0:
                left_child = children[nodes[row]]
                child_centers = centers[left_child : left_child + 2]
                nodes[row] = left_child + find_nearest_row(
                    child_centers, points.values[row], -1, points.is_manhattan
                )
        task = claim_task(task_queue)
