"""Gives the engine's warnings to Python's `warnings`."""

import atexit
import inspect
import warnings

from . import _native
from ._options import Site, site_of


class RematWarning(UserWarning):
    """A region does less than it was asked to. Results are still right."""

    __module__ = "remat"


class _Given:
    """The causes that have been warned of, under the filters that are in force now.

    Python's own registry goes by the text, which for one cause can differ with each batch and block.
    """

    def __init__(self) -> None:
        self.causes: set[object] = set()
        self.filters = warnings.filters
        self.contents = list(self.filters)

    def is_current(self) -> bool:
        return self.filters is warnings.filters and self.contents == list(self.filters)


_given = _Given()


def warn(cause: object, site: Site | None, text: str) -> None:
    global _given
    if not _given.is_current():
        _given = _Given()
    if cause not in _given.causes:
        warnings.warn_explicit(text, RematWarning, *(site or _users_line()))
        _given.causes.add(cause)


def _users_line() -> Site:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("remat", "torch"):
        frame = frame.f_back
    return site_of(frame) if frame else ("remat", 0)


@atexit.register
def deliver() -> None:
    while warning := _native.take_warning():
        warn(*warning)
