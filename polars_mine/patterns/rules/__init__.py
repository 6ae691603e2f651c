"""Association rules: generation, interest measures, pruning, recounting and recommendation."""
