"""Code shared by all verbs: base classes, lazy plans, columns, groups, threads and validation."""
