"""A region that can be copied and pickled."""

from typing import Any

from ._native import Region
from ._options import Options


class Scope(Region):
    def __init__(self, options: Options, default_name: str) -> None:
        self._options, self._default_name = options, default_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._options, self._default_name)

    def __repr__(self) -> str:
        return f"<remat.{self._options.kind} {self._options.name or self._default_name!r}>"
