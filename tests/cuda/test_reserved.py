"""What the allocator reserves for a budget, and the moves of held values that keep that low."""

import ctypes
from typing import Any

import torch
from torch import Tensor

import driver
from bench_allocator import Way, measure
from gpt import Gpt
from harness import MIB, Case, leaf, region, report_of, statistic
from llama import Llama


class Reserved(Case):
    def assert_no_flush(self, model: Any, way: Way) -> None:
        for step in measure(model, way):
            self.assertEqual(step.flushes, 0)
            self.assertGreater(step.allocated, 0.85)

    def test_auto_fills_a_card_and_never_flushes(self) -> None:
        self.assert_no_flush(Llama(), Way(22))

    def test_nor_with_swap(self) -> None:
        self.assert_no_flush(Llama(), Way(30, swap="default"))

    def test_nor_under_autocast_with_changing_lengths(self) -> None:
        self.assert_no_flush(Gpt(classes=8192), Way(30, lengths=(1.0, 0.8, 0.93, 0.66)))

    def test_nor_for_values_that_a_group_has_not_sent_off(self) -> None:
        self.assert_no_flush(Gpt(), Way(50, swap="default", lengths=(1.0,) * 3))

    def test_nor_near_the_least_that_a_step_needs(self) -> None:
        self.assert_no_flush(Gpt(classes=8192), Way(22, swap="default"))

    def test_a_size_bounds_what_is_reserved(self) -> None:
        for step in measure(Llama(), Way(30, is_auto=False)):
            self.assertTrue(0.95 < step.allocated < step.reserved < 1.1, step)

    def test_also_if_three_tensors_take_most_of_it(self) -> None:
        for step in measure(Gpt(), Way(50, is_auto=False, lengths=(1.0,) * 3)):
            self.assertTrue(0.95 < step.allocated < step.reserved < 1.1, step)

    def test_a_report_counts_flushes(self) -> None:
        def step() -> None:
            torch.empty(64 * MIB, device="cuda")
            driver.leave_free(256 * MIB)
            torch.empty(96 * MIB, device="cuda")

        (card, _) = report_of(step)["devices"]
        self.assertEqual((card["flushes"], statistic("num_alloc_retries")), (1, 1))


def address_of(tensor: Any) -> int:
    """Asking for it so is no write."""
    return int(tensor.const_data_ptr())


def mark_of(tensor: Tensor) -> ctypes.c_int64:
    """The stand-in's memory is the host's, and a copy brings its first bytes along."""
    return ctypes.c_int64.from_address(address_of(tensor))


class Moves(Case):
    def test_a_value_that_has_moved_has_its_contents(self) -> None:
        seen = []

        class Reads(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Tensor, marked: Tensor) -> Tensor:
                ctx.save_for_backward(marked)
                ctx.address = address_of(marked)
                return x.clone()

            @staticmethod
            def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
                (marked,) = ctx.saved_tensors
                seen.append((mark_of(marked).value, address_of(marked) != ctx.address))
                return gradient, None

        sources = [leaf(4 * MIB).detach() for _ in range(24)]
        for index, source in enumerate(sources):
            mark_of(source).value = index

        def forward() -> Tensor:
            x, spacers = leaf(16), []
            for source in sources:
                x = Reads.apply(x, source.clone())
                spacers.append(torch.empty_like(source))
            spacers.clear()
            # Only the gaps between the marked values have room for this.
            torch.empty(64 * MIB, device="cuda")
            return x.sum()

        for _ in range(2):
            seen.clear()
            with driver.traced() as trace:
                report = report_of(lambda: region(760 * MIB)(forward).backward())
        self.assertEqual([mark for mark, _ in seen], list(reversed(range(24))))
        self.assertGreater(
            sum(has_moved for _, has_moved in seen), report["regions"][0]["operators_rerun"]
        )
        self.assertEqual({call.stream for call in trace.of("copy")}, {(0, 0)})
