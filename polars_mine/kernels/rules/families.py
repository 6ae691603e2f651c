"""Assigns ranked rules to families by the items that they share."""

from typing import NamedTuple

from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array


class RankedItemsets(NamedTuple):
    """The items of each rule in CSR layout, sorted by group and then by rank."""

    offsets: Int64Array
    items: UInt32Array
    group_starts: Int64Array  # shape (rule_count,): the first rule of the same group
    is_cohesive: BoolArray  # shape (rule_count,): whether its items extend its family's core


class FamilyWorkspace(NamedTuple):
    """Linked lists of the families whose core has an item. A node is an index into `items`."""

    first_nodes: Int64Array  # shape (code_count,), filled with -1
    next_nodes: Int64Array  # shape (len(items),), like the next field
    node_families: Int64Array
    core_overlaps: Int64Array  # shape (rule_count,) and zeroed, like the next two fields
    leader_overlaps: Int64Array
    candidates: Int64Array


@kernel_no_alloc
def assign_families(
    rules: RankedItemsets, workspace: FamilyWorkspace, leaders: Int64Array, task_queue: TaskQueue
) -> None:
    """Write the leader of each rule to `leaders`: the index of the first rule of its family.

    A rule may join a family whose core has at least half of its items, or whose leader has most of
    its own items in the rule. It takes the core with the most shared items, and then the earliest.
    """
    offsets, core_overlaps = rules.offsets, workspace.core_overlaps
    for rule in range(len(leaders)):
        if is_cancelled(task_queue):
            return
        start, stop = offsets[rule], offsets[rule + 1]
        group_start, candidate_count = offsets[rules.group_starts[rule]], 0
        for position in range(start, stop):
            node = workspace.first_nodes[rules.items[position]]
            while node >= group_start:
                family = workspace.node_families[node]
                if core_overlaps[family] == 0:
                    workspace.candidates[candidate_count] = family
                    candidate_count += 1
                core_overlaps[family] += 1
                workspace.leader_overlaps[family] += node < offsets[family + 1]
                node = workspace.next_nodes[node]

        leader, max_overlap = rule, 0
        for index in range(candidate_count):
            family = workspace.candidates[index]
            overlap, leader_length = core_overlaps[family], offsets[family + 1] - offsets[family]
            is_similar = (
                2 * overlap >= stop - start or 2 * workspace.leader_overlaps[family] > leader_length
            )
            is_better = overlap > max_overlap or (overlap == max_overlap and family < leader)
            if is_similar and is_better:
                leader, max_overlap = family, overlap
            core_overlaps[family] = workspace.leader_overlaps[family] = 0
        leaders[rule] = leader

        if leader == rule or rules.is_cohesive[rule]:
            for position in range(start, stop):
                item = rules.items[position]
                node = workspace.first_nodes[item]
                while node >= group_start and workspace.node_families[node] != leader:
                    node = workspace.next_nodes[node]
                if node < group_start:
                    workspace.node_families[position] = leader
                    workspace.next_nodes[position] = workspace.first_nodes[item]
                    workspace.first_nodes[item] = position
