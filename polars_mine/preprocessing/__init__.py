"""Scaling, binning, imputation and encoding of columns."""
