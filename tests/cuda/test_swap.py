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
        values = [call for call in trace.of("copy") if call.details["bytes"] == net.x.nbytes]
        out, back = ([it for it in values if it.name == way] for way in ("to host", "to device"))
        self.assertGreaterEqual(len(out), len(net.weights) - 3)
        self.assertEqual(len(back), len(out))
        self.assertNotIn(compute, {call.stream for call in out + back})
        products = trace.of("gemm")
        # The host waits only once backward's work is queued, to read the checks of its replays.
        waits = [it for it in trace.of("synchronize") if it.position < products[-1].position]
        self.assertEqual(waits, [])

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
