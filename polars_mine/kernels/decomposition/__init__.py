"""Kernels of principal component analysis."""
