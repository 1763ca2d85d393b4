"""Activation checkpointing and swapping for PyTorch.

Outputs, gradients and buffers are bit-equal to the plain program's, and each `forward` runs once.

    remat.checkpoint(model, budget="auto")  # recompute only what does not fit
"""

from . import _load as _load  # isort: split

from ._modules import chunked, name_modules, remove
from ._native import Policy, Report
from ._profile import profile
from ._regions import checkpoint, exclude, region, swap, tag
from ._warnings import RematWarning

__all__ = [
    "Policy",
    "RematWarning",
    "Report",
    "checkpoint",
    "chunked",
    "exclude",
    "name_modules",
    "profile",
    "region",
    "remove",
    "swap",
    "tag",
]
