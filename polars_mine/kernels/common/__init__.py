"""Kernels shared by several subjects: arrays, sorting, hashing, random numbers and union-find."""
