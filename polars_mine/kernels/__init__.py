"""Numba kernels. They take and return NumPy arrays, and never import Polars."""
