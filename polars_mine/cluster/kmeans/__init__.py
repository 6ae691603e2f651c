"""k-means and its variants, and the base class of the center-based clusterers."""
