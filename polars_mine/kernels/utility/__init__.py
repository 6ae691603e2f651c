"""Kernels of high-utility itemsets."""
