"""The functions that take only modules."""

import contextlib
import inspect
import sys
from typing import TypeVar

from torch import nn

from ._chunks import Chunks
from ._marks import Mark, mark_of, set_mark
from ._native import name_weights
from ._options import Options, check_integer, site_of, wrong_type

M = TypeVar("M", bound=nn.Module)


def _check_module(key: str, value: object) -> None:
    if not isinstance(value, nn.Module):
        raise wrong_type(key, "an nn.Module", value)


def _has_forward(module: nn.Module) -> bool:
    return getattr(module.forward, "__func__", None) is not nn.Module.forward


def set_region(module: nn.Module, options: Options, chunks: Chunks | None = None) -> None:
    if not _has_forward(module):
        kind = type(module).__name__
        raise TypeError(f"{kind} has no `forward`, so put a region on each module inside it")
    set_mark(module, mark_of(module)._replace(options=options, chunks=chunks))


def chunked(module: M, *, dim: int, size: int) -> M:
    """Makes a module run on pieces of its first argument, each in a checkpoint, and returns it.

    The pieces have `size` along `dim`, and the results are joined along it. Other arguments go to each
    piece whole. Results are bit-equal to those of the same pieces without remat.
    """
    _check_module("module", module)
    dim, size = check_integer("dim", dim), check_integer("size", size)
    if size < 1:
        raise ValueError(f"`size` is {size}, but must be at least 1")
    keyword = None
    with contextlib.suppress(ValueError):
        keyword = next(iter(inspect.signature(module.forward).parameters), None)
    options = Options("checkpoint", None, site_of(sys._getframe(1)))
    set_region(module, options, Chunks(dim, size, keyword))
    return module


def name_modules(model: nn.Module) -> None:
    """Makes each submodule a region that is named by its path, for policies and reports.

    A submodule that has a region keeps it, and the path becomes its default name.
    """
    _check_module("model", model)
    plain = Options("region", None, site_of(sys._getframe(1)))
    for path, module in model.named_modules():
        mark = mark_of(module)
        options = mark.options or (plain if path and _has_forward(module) else None)
        set_mark(module, mark._replace(options=options, path=path))
    name_weights()


def remove(module: nn.Module) -> None:
    """Takes remat off a module and all inside it."""
    _check_module("module", module)
    for each in module.modules():
        set_mark(each, Mark(beneath=mark_of(each).beneath))
    name_weights()
