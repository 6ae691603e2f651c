"""Decision tree kernels: split search, growth, pruning and traversal."""
