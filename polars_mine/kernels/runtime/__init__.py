"""Compiling, caching and scheduling of kernels."""
