"""Supervised learning: decision trees and k-nearest neighbors."""
