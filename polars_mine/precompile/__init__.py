"""Ahead-of-time compiling, for `pm.warmup()` and for the build hook."""
