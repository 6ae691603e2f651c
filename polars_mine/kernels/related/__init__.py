"""Kernels of related items and substitutes."""
