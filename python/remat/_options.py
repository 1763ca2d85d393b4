"""A region's options, and the checks of their types. The engine reads selectors and sizes."""

import operator
from collections.abc import Iterable
from types import FrameType
from typing import Any, Literal, NamedTuple

Kind = Literal["checkpoint", "swap", "exclude", "region"]
Site = tuple[str, int]


class Options(NamedTuple):
    """Its twin is in src/region.rs."""

    kind: Kind
    name: str | None
    site: Site
    selectors: tuple[str, ...] = ()
    group: str | None = None
    budget: int | str | None = None
    allow_nested: bool = False


def site_of(frame: FrameType) -> Site:
    file = frame.f_code.co_filename
    # A path that is not UTF-8 has surrogates, which Rust refuses.
    return (file if file.isascii() else file.encode(errors="replace").decode(), frame.f_lineno or 0)


def wrong_type(key: str, expected: str, value: object) -> TypeError:
    return TypeError(f"`{key}` must be {expected}, not {type(value).__name__}")


def check_name(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(key, "a str", value)
    if not value.strip():
        raise ValueError(f"`{key}` is empty")
    return value


def check_flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(key, "a bool", value)
    return value


def check_integer(key: str, value: Any, expected: str = "an int") -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(key, expected, value)
    return operator.index(value)


def check_budget(value: object) -> int | str | None:
    if value is None or isinstance(value, str):
        return value
    return check_integer("budget", value, 'an int of bytes, a size such as "2GiB", or "auto"')


def check_selectors(key: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, (tuple, Iterable)):
        raise wrong_type(key, 'selectors, such as ["matmul"]', value)
    selectors = tuple(value)
    for selector in selectors:
        if not isinstance(selector, str):
            raise TypeError(f'`{key}` holds {selector!r}, but a selector is a str such as "matmul"')
    return selectors
