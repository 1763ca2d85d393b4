"""Swaps through CUDA's streams, events and pinned memory."""

import torch

from driver import traced
from harness import Case, Net, region


class Swap(Case):
    def test_it_lowers_the_peak_of_a_checkpoint(self) -> None:
        net = Net(blocks=24)
        net.warm_up()
        self.assertLess(net.peak(each=region(swap="default")), 0.7 * net.peak(each=region()))

    def test_copies_have_their_own_stream_and_are_ordered_with_their_users(self) -> None:
        net = Net()
        net.warm_up()
        net.step(each=region(swap="default"))
        with traced() as trace:
            net.step(each=region(swap="default"))
        compute = (0, torch.cuda.current_stream().cuda_stream)
        out, back = trace.of("copy", "to host"), trace.of("copy", "to device")
        self.assertGreaterEqual(len(out), len(net.weights) - 3)
        self.assertEqual(len(back), len(out))
        self.assertNotIn(compute, {call.stream for call in out + back})
        self.assertEqual(trace.of("synchronize"), [])

        products = trace.of("gemm")
        for leaving in out:
            earlier = products[::-1]
            source = leaving.details["source"]
            use = next(it for it in earlier if it.position < leaving.position and it.reads(source))
            self.assertTrue(trace.orders(use, leaving), f"{leaving} may come before its value")
        for returning in back:
            (leaving,) = [it for it in out if returning.reads(it.details["target"])]
            self.assertTrue(trace.orders(leaving, returning))
            target = returning.details["target"]
            use = next(
                it for it in products if it.position > returning.position and it.reads(target)
            )
            self.assertTrue(trace.orders(returning, use), f"{use} does not wait for {returning}")
