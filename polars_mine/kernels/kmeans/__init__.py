"""Kernels of k-means and its variants. All arrays are C-contiguous."""
