"""Kernels of subgroup discovery and rule lists."""
