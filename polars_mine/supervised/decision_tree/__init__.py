"""Decision trees for classification and regression."""
