"""Verbs that evaluate a clustering or measure the clustering tendency."""
