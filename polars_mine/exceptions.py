"""Exception classes."""


class LimitError(RuntimeError):
    """A job would exceed a limit on results, memory or time. The message names the remedy."""
