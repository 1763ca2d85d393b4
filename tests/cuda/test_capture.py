"""Regions step aside while a CUDA graph is being captured."""

from collections.abc import Callable

import torch

from driver import traced
from harness import Case, Net, region, report_of

WARNING = "saves no memory while a CUDA graph is being captured"


class Capture(Case):
    def prepare(self) -> None:
        self.net, self.stream = Net(blocks=4, dropout=0.1), torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        self.net.warm_up()

    def captured(self, step: Callable[[], object]) -> list[str]:
        """What a graph of `step` would hold."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream), traced() as trace:
            step()
        graph.replay()
        self.assertNotEqual(trace.of("gemm"), [])
        return [call.name for call in trace]

    def check(self, step: Callable[[], object]) -> None:
        self.assertEqual(self.captured(step), self.captured(self.net.step))
        self.assertEqual([WARNING in warning for warning in self.warnings()], [True])

    def test_the_stand_in_knows_what_spoils_a_capture(self) -> None:
        self.assertRaisesRegex(RuntimeError, "captur", self.captured, self.stream.synchronize)

    def test_a_checkpoint_with_dropout(self) -> None:
        self.check(lambda: self.net.step(each=region()))

    def test_a_swap(self) -> None:
        self.net.dropout = 0
        self.net.step(each=region(swap="default"))
        self.check(lambda: self.net.step(each=region(swap="default")))

    def test_a_budget_that_has_not_measured_its_rates(self) -> None:
        self.net.dropout = 0
        self.check(lambda: self.net.step(region("auto")))

    def test_a_capture_that_begins_inside_a_region(self) -> None:
        expected, actual = self.captured(self.net.step), []

        def body() -> torch.Tensor:
            self.net.step()
            actual.extend(self.captured(self.net.step))
            return self.net.loss()

        region("auto", swap="default")(body).backward()
        self.assertEqual(actual, expected)
        self.assertEqual([WARNING in warning for warning in self.warnings()], [True])

    def test_a_capture_while_earlier_calls_await_backward(self) -> None:
        expected = self.captured(self.net.step)
        other = Net(blocks=4)
        losses = [other.loss(region(swap="default")), region("auto")(other.loss)]
        self.assertEqual(self.captured(self.net.step), expected)
        torch.autograd.backward(losses)

    def test_a_profile_leaves_a_capture_whole(self) -> None:
        self.check(lambda: report_of(lambda: self.net.step(each=region())))

    def test_regions_work_again_afterwards(self) -> None:
        self.captured(lambda: self.net.step(each=region()))
        self.assertLess(self.net.peak(each=region()), 0.7 * self.net.peak())
