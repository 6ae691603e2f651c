"""Feature selection: filters, wrappers and tree importances."""
