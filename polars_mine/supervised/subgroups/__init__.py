"""Subgroup discovery, and the rule classifier that is built on its search."""
