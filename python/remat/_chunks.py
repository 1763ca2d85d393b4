"""Runs a forward on pieces of its first argument."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map


class Chunks(NamedTuple):
    dim: int
    size: int
    # The name of the first parameter, which a caller may give as a keyword.
    keyword: str | None

    def run(
        self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if args:
            results = [forward(piece, *args[1:], **kwargs) for piece in self._split(args[0])]
        elif self.keyword is not None and self.keyword in kwargs:
            pieces = self._split(kwargs[self.keyword])
            results = [forward(**{**kwargs, self.keyword: piece}) for piece in pieces]
        else:
            raise TypeError("a chunked module needs its first argument, which it splits")
        return tree_map(self._join, *results)

    def _split(self, whole: object) -> tuple[Tensor, ...]:
        if not isinstance(whole, Tensor):
            kind = type(whole).__name__
            raise TypeError(f"a chunked module's first argument must be a tensor, not {kind}")
        self._check(whole, "first argument")
        # Backward joins the gradients of one split at once. Slices would each get a tensor of zeros.
        return torch.split(whole, min(self.size, max(whole.shape[self.dim], 1)), self.dim)

    def _join(self, *parts: Any) -> Any:
        if isinstance(parts[0], Tensor):
            self._check(parts[0], "result")
            return torch.cat(parts, self.dim)
        if any(part != parts[0] for part in parts):
            raise ValueError(f"a chunked module's results {parts} are no tensors, and differ")
        return parts[0]

    def _check(self, tensor: Tensor, what: str) -> None:
        if not -tensor.dim() <= self.dim < tensor.dim():
            shape = list(tensor.shape)
            raise ValueError(
                f"`dim` is {self.dim}, but a chunked module's {what} has shape {shape}"
            )
