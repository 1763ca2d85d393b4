"""Profiles, and the names that they give to weights."""

import itertools

from . import _native
from ._marks import mark_of, named


def name_weights() -> None:
    """Tells the engine the weights that named modules have now."""
    weights = []
    for module in list(named.values()):
        path = mark_of(module).path or ""
        weights += itertools.chain(
            module.named_parameters(path, recurse=False), module.named_buffers(path, recurse=False)
        )
    _native.name_weights(weights)


def profile() -> _native.Report:
    """A context manager that gives a report of this thread's step. It changes no result.

    with remat.profile() as report:
        model(batch).loss.backward()
    print(report)
    """
    name_weights()
    return _native.Report()
