"""Kernels for hierarchical clustering, HDBSCAN, k-medoids, BIRCH and cluster metrics."""
