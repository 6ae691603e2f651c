"""Kernels that fit bin edges."""
