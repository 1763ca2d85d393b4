"""Regions in code that torch.compile traces.

They step aside. A break in the graph would change what is fused, and so the bits, and a region keeps
what compiled kernels read and write anyway.
"""

from typing import TypeVar

from torch.compiler import is_dynamo_compiling as is_traced

from ._options import Kind, Site
from ._warnings import warn

__all__ = ["Absent", "is_traced", "step_aside"]

T = TypeVar("T")


def step_aside(kind: Kind, site: Site | None) -> None:
    if kind in ("checkpoint", "swap"):
        text = (
            f"a {kind} saves no memory inside torch.compile; compile only the modules that have "
            "no region, or put a swap around the compiled module"
        )
        warn(("compile", site), site, text)


# The tracer runs it once, and leaves it out of the graph. torch.compiler.assume_constant_result sets
# this too, but takes seconds to import the compiler.
vars(step_aside)["_dynamo_marked_constant"] = True


class Absent:
    """A decorator and a context manager that does nothing, and that the tracer can follow."""

    def __call__(self, target: T) -> T:
        return target

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass
