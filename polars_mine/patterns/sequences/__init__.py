"""Event sequences, sequential patterns and sequential rules."""
