"""Profiles."""

from ._native import Report


def profile() -> Report:
    """A context manager that gives a report of this thread's step. It changes no result."""
    return Report()
