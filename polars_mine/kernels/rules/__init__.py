"""Kernels that generate, test, prune and apply association rules."""
