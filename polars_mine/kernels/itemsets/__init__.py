"""Kernels for frequent itemset mining and support counting."""
