"""Puts a module's calls in a region, with its class and its hooks left as they are.

The instance gets a `forward` of its own, since libraries such as peft call that directly. It is a bound
method, as accelerate expects, and finds all else in the module's `Mark`.
"""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple, cast

from torch import Tensor, nn

from ._chunks import Chunks
from ._compiling import is_traced, step_aside
from ._functions import own_code
from ._options import Options
from ._scope import Scope

Forward = Callable[..., Any]


class Mark(NamedTuple):
    options: Options | None = None
    chunks: Chunks | None = None
    # From `name_modules`. It is empty for the model itself.
    path: str | None = None
    # What each of remat's forwards on this module calls, where None is the class's. There is a second
    # only if someone has hidden the first.
    beneath: tuple[Forward | None, ...] = ()


_NO_MARK = Mark()
# The modules that have a path, by their ids.
_named: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
_forwards: weakref.WeakSet[Forward] = weakref.WeakSet()


def mark_of(module: nn.Module) -> Mark:
    mark: Mark = module.__dict__.get("_remat_mark", _NO_MARK)
    return mark


def named_weights() -> list[tuple[str, Tensor]]:
    """The weights that modules with a path have now. A profile asks for them as it begins."""
    weights: list[tuple[str, Tensor]] = []
    for module in list(_named.values()):
        path = mark_of(module).path or ""
        weights += module.named_parameters(path, recurse=False)
        weights += module.named_buffers(path, recurse=False)
    return weights


def set_mark(module: nn.Module, mark: Mark) -> None:
    """Nothing changes if the mark's options are bad."""
    own = vars(module)
    region = mark.options and Scope(mark.options, mark.path or type(module).__name__)
    if region is None:
        mark = _unwrap(own, mark)
    elif not _is_ours(inspect.unwrap(module.forward, stop=_is_ours)):
        mark = _wrap(module, mark)

    for key in _KEYS:
        own.pop(key, None)
    _named.pop(id(module), None)
    if mark != _NO_MARK:
        own.update(_remat_mark=mark, _remat_region=region)
        own["__reduce_ex__"] = MethodType(_reduce, module)
        if hasattr(type(module), "__deepcopy__"):
            own["__deepcopy__"] = MethodType(_deep_copy, module)
        own["_replicate_for_data_parallel"] = MethodType(_replicate, module)
    if mark.path is not None:
        _named[id(module)] = module


def _is_ours(forward: object) -> bool:
    function = getattr(forward, "__func__", forward)
    return inspect.isfunction(function) and function in _forwards


def _wrap(module: nn.Module, mark: Mark) -> Mark:
    present, depth = module.forward, len(mark.beneath)
    is_usual = "forward" not in vars(module) and inspect.ismethod(present)
    if is_usual:
        forward = _forward_for_class(type(module).forward, depth)
    else:
        forward = _new_forward(present, depth, is_bound=True)
    vars(module)["forward"] = MethodType(forward, module)
    return mark._replace(beneath=(*mark.beneath, None if is_usual else present))


def _unwrap(own: dict[str, Any], mark: Mark) -> Mark:
    """A forward that someone else has wrapped stays, and only passes its calls on."""
    if not mark.beneath or not _is_ours(own.get("forward")):
        return mark
    del own["forward"]
    if mark.beneath[-1] is not None:
        own["forward"] = mark.beneath[-1]
    return mark._replace(beneath=mark.beneath[:-1])


class _Uncopied(dict[str, Any]):
    """`functools.wraps` of a bound method would copy its function's signature, `self` and all."""

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def keys(self) -> Any:
        return ()


def _new_forward(like: Forward, depth: int, is_bound: bool = False) -> Forward:
    def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        mark = mark_of(module)
        inner = mark.beneath[depth] if depth < len(mark.beneath) else None
        if inner is None:
            inner = functools.partial(type(module).forward, module)
        if depth + 1 != len(mark.beneath) or mark.options is None:
            return inner(*args, **kwargs)
        if mark.chunks is not None:
            return mark.chunks.run(functools.partial(_call, module, inner), args, kwargs)
        return _call(module, inner, *args, **kwargs)

    own_code(forward)
    forward.__dict__ = _Uncopied()
    functools.update_wrapper(forward, like, updated=())
    if not is_bound:
        # accelerate's unwrap_model would follow it, and take the region off with its own wrapper.
        del vars(forward)["__wrapped__"]
    # A script's method has none.
    with contextlib.suppress(ValueError):
        signature = inspect.signature(like)
        first = [inspect.Parameter("_module", inspect.Parameter.POSITIONAL_ONLY)] * is_bound
        parameters = [*first, *signature.parameters.values()]
        vars(forward)["__signature__"] = signature.replace(parameters=parameters)
    _forwards.add(forward)
    return forward


_forward_for_class = functools.lru_cache(maxsize=1024)(_new_forward)


def _call(module: Any, inner: Forward, /, *args: Any, **kwargs: Any) -> Any:
    if is_traced():
        options = module._remat_mark.options
        step_aside(options.kind, options.site)
        return inner(*args, **kwargs)
    with module._remat_region:
        return inner(*args, **kwargs)


# A copy would otherwise share a forward that is bound to the original, and a pickle would lose it. So
# each is made of the module as it is without remat, and is then marked itself.

_KEYS = (
    "_remat_mark",
    "_remat_region",
    "__reduce_ex__",
    "__deepcopy__",
    "_replicate_for_data_parallel",
)


def _without_mark(state: dict[str, Any], mark: Mark) -> tuple[dict[str, Any], Mark]:
    state = {key: value for key, value in state.items() if key not in _KEYS}
    return state, _unwrap(state, mark)


def _reduce(module: nn.Module, protocol: int) -> Any:
    usual = cast(tuple[Any, ...], type(module).__reduce_ex__(module, protocol))
    make, arguments, state = usual[0], usual[1], usual[2] if len(usual) > 2 else None
    mark = mark_of(module)._replace(beneath=())
    # A traced graph has its attributes among the arguments.
    parts = [state, *arguments]
    for index, part in enumerate(parts):
        if isinstance(part, dict) and "_remat_mark" in part:
            parts[index], mark = _without_mark(part, mark_of(module))
    return (_begin_copy, (make, tuple(parts[1:])), (parts[0], mark), *usual[3:])


def _begin_copy(make: Callable[..., nn.Module], arguments: tuple[Any, ...]) -> nn.Module:
    module = make(*arguments)
    vars(module)["__setstate__"] = MethodType(_finish_copy, module)
    return module


def _finish_copy(module: nn.Module, saved: tuple[Any, Mark]) -> None:
    state, mark = saved
    del vars(module)["__setstate__"]
    if state is not None:
        module.__setstate__(state)
    set_mark(module, mark)


def _deep_copy(module: Any, memo: dict[int, Any]) -> nn.Module:
    twin: nn.Module = type(module).__deepcopy__(module, memo)
    set_mark(twin, vars(twin).get("_remat_mark", mark_of(module)._replace(beneath=())))
    return twin


def _replicate(module: nn.Module) -> nn.Module:
    replica: nn.Module = type(module)._replicate_for_data_parallel(module)
    replica.__dict__, mark = _without_mark(vars(replica), mark_of(module))
    set_mark(replica, mark)
    return replica
