"""Kernels for sequential pattern mining."""
