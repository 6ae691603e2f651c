"""Statistics that partitions can merge.

Kernels for summaries, correlations and samples.
"""
