"""Model evaluation: cross-validation, learning curves and confusion matrices."""
