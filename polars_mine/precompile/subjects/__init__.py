"""Small jobs that together reach every kernel signature. Each module has a `call_kernels()`."""
