"""Execution backends: in memory, in batches in one process, or on Dask workers."""
