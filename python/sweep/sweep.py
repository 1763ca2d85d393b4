"""Trains small models of transformers, peft, timm, torchvision and diffusers under remat.

With a checkpoint on each block, a swap on each block, and a budget of half, the loss, gradients, buffers
and random state must be bit-equal to the plain step's, and each forward must run once. Checkpoints must
peak within 1.1 times the library's own, and a budget must be met or name a size that is. Peaks are printed
as shares of the plain one.
"""

import argparse
import statistics
import sys
import traceback

import torch
import transformers
from catalogue import ARCHITECTURES
from speed import compare_speed
from trial import Outcome, try_architecture


def sweep(names: list[str]) -> bool:
    print(f"{'architecture':42} its own  checkpoint  swap  budget  as advised")
    passed: list[Outcome] = []
    for name in names:
        try:
            it = try_architecture(ARCHITECTURES[name])
        except Exception:  # noqa: BLE001 (the other architectures still count)
            it = Outcome(faults=[traceback.format_exc()])
        advised = f"{it.advised:11.2f}" if it.advised else ""
        print(
            f"{name:42} {it.own:7.2f} {it.checkpoint:11.2f} {it.swap:5.2f} {it.budget:7.2f} {advised}"
        )
        print("".join(f"  FAILED {fault}\n" for fault in it.faults), end="", flush=True)
        passed += [] if it.faults else [it]
    print(f"{len(passed)} of {len(names)} pass.")
    if ratios := [it.checkpoint / it.own for it in passed]:
        median, met = statistics.median(ratios), sum(it.advised is None for it in passed)
        print(
            f"Their checkpoints peak at {median:.2f} of the library's own, at most {max(ratios):.2f}."
        )
        print(f"{met} meet a budget of half, and the others the size that its warning gives.")
    return len(passed) == len(names)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./x sweep", description=__doc__)
    parser.add_argument("filters", nargs="*", help="parts of names, such as timm/ or llama")
    parser.add_argument("--speed", action="store_true", help="time a Llama and a region instead")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    if arguments.speed:
        return compare_speed()
    names = [name for name in ARCHITECTURES if any(it in name for it in arguments.filters or [""])]
    if not names:
        parser.error(f"no architecture has {' or '.join(arguments.filters)} in its name")
    sys.exit(0 if sweep(names) else 1)


if __name__ == "__main__":
    main()
