"""Kernels for distances, k-d trees and exact neighbor search."""
