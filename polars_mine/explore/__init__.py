"""Exploratory verbs: summaries, correlations, duplicates, samples, cubes and spectra."""
