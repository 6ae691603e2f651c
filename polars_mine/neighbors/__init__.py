"""Metrics, pairwise distances and exact neighbor search."""
