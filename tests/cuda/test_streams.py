"""Another stream overwrites an input that a replay would read."""

from collections.abc import Callable

import torch
from torch import Tensor

import driver
from harness import Case, leaf, region

# An input is copied if what it leads to is as large, and otherwise that is made at once.
COPIED, REPLAYED = 4096, 8


def refill(batch: Tensor, side: torch.cuda.Stream) -> None:
    """As a prefetcher does."""
    following = torch.empty(batch.shape, pin_memory=True)
    with torch.cuda.stream(side):
        batch.copy_(following, non_blocking=True)


def reduce(batch: Tensor, side: torch.cuda.Stream) -> None:
    """As NCCL does: it takes the pointer after its stream has waited, and on the caller's stream."""
    driver.write(batch.data_ptr(), batch.nbytes, side.cuda_stream)


class OtherStreams(Case):
    def check(self, write: Callable[[Tensor, torch.cuda.Stream], None], width: int) -> None:
        # The product needs no gradient, so autograd saves its result and not the batch.
        batch, matrix, weight = leaf(4096, 1024).detach(), leaf(1024, width).detach(), leaf(1)
        side = torch.cuda.Stream()
        with driver.traced() as trace:
            loss = region()(lambda: (batch @ matrix * weight).sum())
            # This is all that the plain program needs.
            side.wait_stream(torch.cuda.current_stream())
            write(batch, side)
            loss.backward()

        address = batch.data_ptr()
        (written,) = [call for call in trace if call.details.get("target") == address]
        reads = [call for call in trace if call.reads(address)]
        self.assertGreater(len(reads), 1)
        for read in reads:
            self.assertTrue(trace.orders(read, written), f"{written} does not wait for {read}")
            # Backward must in turn wait for what has been rescued.
            self.assertTrue(trace.orders(read, trace.of("kernel")[-1]), f"{read} may be late")

    def test_a_refill_waits_for_the_copy(self) -> None:
        self.check(refill, COPIED)

    def test_a_refill_waits_for_the_replay(self) -> None:
        self.check(refill, REPLAYED)

    def test_a_collective_waits_for_the_copy(self) -> None:
        self.check(reduce, COPIED)

    def test_a_collective_waits_for_the_replay(self) -> None:
        self.check(reduce, REPLAYED)
