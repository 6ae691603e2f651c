"""Clustering algorithms and cluster metrics."""
