"""The four kinds of region, and tags."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from torch import Tensor, nn

from . import _native
from ._compiling import Absent, is_traced, step_aside
from ._functions import wrap
from ._modules import set_region
from ._options import (
    Kind,
    Options,
    check_budget,
    check_flag,
    check_name,
    check_selectors,
    site_of,
    wrong_type,
)
from ._scope import Scope

T = TypeVar("T", bound=Callable[..., Any])


class Region(Scope):
    """A decorator, and a context manager that any thread can enter any number of times."""

    def __call__(self, target: T) -> T:
        result: T = _apply(target, self._options)
        return result


def _apply(target: Any, options: Options) -> Any:
    if isinstance(target, nn.Module):
        set_region(target, options)
        return target
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(wrap(target.__func__, options))
    if isinstance(target, type) and issubclass(target, nn.Module):
        raise TypeError(f"{target.__name__} is a class: put the region on an instance or `forward`")
    if not callable(target):
        raise wrong_type("target", "an nn.Module, a callable or None", target)
    return wrap(target, options)


def _make(target: Any, kind: Kind, name: object, *keys: Any) -> Any:
    if is_traced():
        step_aside(kind, None)
        return Absent() if target is None else target
    caller = sys._getframe(2)
    name = None if name is None else check_name("name", name)
    options = Options(kind, name, site_of(caller), *keys)
    if target is not None:
        return _apply(target, options)
    return Region(options, getattr(caller.f_code, "co_qualname", caller.f_code.co_name))


@overload
def checkpoint(
    target: T,
    *,
    name: str | None = ...,
    keep: Iterable[str] = ...,
    budget: int | str | None = ...,
    swap: str | None = ...,
    allow_nested: bool = ...,
) -> T: ...
@overload
def checkpoint(
    target: None = ...,
    *,
    name: str | None = ...,
    keep: Iterable[str] = ...,
    budget: int | str | None = ...,
    swap: str | None = ...,
    allow_nested: bool = ...,
) -> Region: ...
def checkpoint(
    target: Any = None,
    *,
    name: str | None = None,
    keep: Iterable[str] = (),
    budget: int | str | None = None,
    swap: str | None = None,
    allow_nested: bool = False,
) -> Any:
    """Drops what autograd would save, and recomputes it in backward. The body runs once.

    Args:
        target: A module, which is changed and returned; another callable, which gets a wrapper; or
            None, for a decorator that is also a context manager.
        name: Its name in reports and policies. The default is the module's class or the function's
            `__qualname__`.
        keep: Selectors for values that are not dropped: "matmul", "conv", "attention",
            "op:aten::NAME" or "tag:NAME".
        budget: Bytes, a size such as "2GiB", or "auto". Only what does not fit is recomputed.
        swap: The swap group that takes what is kept.
        allow_nested: Whether regions inside this one are intended.
    """
    group = None if swap is None else check_name("swap", swap)
    selectors, is_allowed = check_selectors("keep", keep), check_flag("allow_nested", allow_nested)
    return _make(target, "checkpoint", name, selectors, group, check_budget(budget), is_allowed)


@overload
def swap(
    target: T,
    *,
    name: str | None = ...,
    group: str = ...,
    only: Iterable[str] = ...,
    allow_nested: bool = ...,
) -> T: ...
@overload
def swap(
    target: None = ...,
    *,
    name: str | None = ...,
    group: str = ...,
    only: Iterable[str] = ...,
    allow_nested: bool = ...,
) -> Region: ...
def swap(
    target: Any = None,
    *,
    name: str | None = None,
    group: str = "default",
    only: Iterable[str] = (),
    allow_nested: bool = False,
) -> Any:
    """Moves what autograd saves off the device, and brings it back for backward.

    A call's values leave when its `group` is next called, so put this on each block. With `only`, just
    the values that those selectors pick move. The other arguments are as for `checkpoint`.
    """
    selectors, is_allowed = check_selectors("only", only), check_flag("allow_nested", allow_nested)
    return _make(target, "swap", name, selectors, check_name("group", group), None, is_allowed)


@overload
def exclude(target: T, *, name: str | None = ...) -> T: ...
@overload
def exclude(target: None = ..., *, name: str | None = ...) -> Region: ...
def exclude(target: Any = None, *, name: str | None = None) -> Any:
    """In a checkpoint, these operators never run again. In a swap, what they save stays.

    The arguments are as for `checkpoint`.
    """
    return _make(target, "exclude", name)


@overload
def region(target: T, *, name: str | None = ...) -> T: ...
@overload
def region(target: None = ..., *, name: str | None = ...) -> Region: ...
def region(target: Any = None, *, name: str | None = None) -> Any:
    """A name and a scope, which does nothing until a rule of a policy matches it.

    The arguments are as for `checkpoint`.
    """
    return _make(target, "region", name)


def tag(tensor: Tensor, name: str) -> None:
    """Names a value and its views, for the selector "tag:NAME"."""
    if not isinstance(tensor, Tensor):
        raise wrong_type("tensor", "a Tensor", tensor)
    check_name("name", name)
    if not is_traced():
        _native.tag(tensor, name)
