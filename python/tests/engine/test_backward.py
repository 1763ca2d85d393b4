"""Regions under each of Python's ways to run backward."""

import resource
from pathlib import Path
from typing import Any

import torch
from support import (
    OFF,
    SWAP_ALL,
    Block,
    Case,
    Net,
    checkpointed_block,
    in_checkpoint,
    run,
    swapped_block,
    total,
)
from torch import Tensor


def under_budget(net: Net, budget: int, swap: str | None = None) -> Tensor:
    return in_checkpoint(net.loss, budget=budget, swap=swap)


class Backward(Case):
    def test_checkpoints(self) -> None:
        report = self.compare(lambda: Net().step(), share=0.4)
        self.assertEqual(total(report, "calls"), 8)
        self.assertEqual(total(report, "matmuls_rerun"), 8)

    def test_swaps_are_prefetched(self) -> None:
        report = self.compare(lambda: Net(16).step(swapped_block), SWAP_ALL, share=0.5)
        (group,) = report["groups"]
        self.assertGreater(group["bytes_moved"], 0)
        self.assertEqual(group["prefetch_misses"], 0)

    def test_grad_and_a_retained_graph(self) -> None:
        for block in (checkpointed_block, swapped_block):

            def program(block: Block = block) -> list[Tensor]:
                net = Net(16)
                loss = net.loss(block)
                partial = torch.autograd.grad(loss, net.weights[-2], retain_graph=True)
                loss.backward(retain_graph=True)
                loss.backward(inputs=[net.x])
                return [*partial, *net.gradients()]

            self.compare(program, SWAP_ALL, share=0.5)

    def test_a_gradient_of_a_gradient(self) -> None:
        def program() -> list[Tensor]:
            net = Net()
            (gradient,) = torch.autograd.grad(net.loss(), net.x, create_graph=True)
            gradient.square().sum().backward()
            return net.gradients()

        self.compare(program, share=0.9)

    def test_autocast_and_anomaly_mode(self) -> None:
        def program() -> list[Tensor]:
            net = Net()
            with torch.autograd.set_detect_anomaly(True):
                with torch.autocast("cpu", torch.bfloat16):
                    loss = net.loss()
                node: Any = loss.grad_fn
                self.assertIn("traceback_", node.metadata)
                loss.backward()
            return net.gradients()

        self.compare(program, share=0.6)

    def test_calls_are_counted_from_each_backward_even_one_that_fails(self) -> None:
        def fail(_: Tensor) -> None:
            raise KeyError("from a hook")

        def program() -> list[Tensor]:
            loss = Net(3).loss()
            loss.register_hook(fail)
            with self.assertRaisesRegex(KeyError, "from a hook"):
                loss.backward()
            return Net(3).step()

        report = self.compare(program, "[[rule]]\nmatch = '*block'\ncalls = 0\nmode = 'off'")
        calls = {region["mode"]: region["calls"] for region in report["regions"]}
        self.assertEqual(calls, {"off": 2, "checkpoint": 4})

    def test_an_exception_ends_the_region(self) -> None:
        net = Net()
        with self.assertRaises(ZeroDivisionError):
            in_checkpoint(lambda: net.loss().item() / 0)
        self.assertEqual(self.compare(lambda: Net().step(), share=0.4)["overlaps"], [])


class Budgets(Case):
    def test_a_budget_is_met_and_later_calls_follow_its_plan(self) -> None:
        budget = 4 << 20
        for swap in (None, "default"):

            def program(swap: str | None = swap) -> list[Tensor]:
                net = Net(16)
                under_budget(net, budget, swap).backward()
                return net.gradients()

            reports = [self.compare(program, SWAP_ALL, share=0.4) for _ in range(3)]
            self.assertLess(reports[-1]["peak_bytes"], 1.2 * budget)
            # With room to spare it would rerun nothing, and with no plan all 16.
            self.assertLess(total(reports[-1], "matmuls_rerun"), 16)

    def test_a_budget_around_a_whole_loop(self) -> None:
        def loop() -> list[Tensor]:
            net = Net(16)
            optimizer = torch.optim.Adam(net.leaves)
            for _ in range(3):
                optimizer.zero_grad()
                net.step()
                optimizer.step()
            return net.leaves

        self.compare(lambda: in_checkpoint(loop, budget=4 << 20), share=0.5)

    def test_an_allocation_that_fails_in_backward_is_tried_again(self) -> None:
        large = 16 << 20
        limits = resource.getrlimit(resource.RLIMIT_AS)

        def allocate(_: Tensor) -> None:
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), limits[1]))
            try:
                torch.empty(2 * large)
            finally:
                resource.setrlimit(resource.RLIMIT_AS, limits)

        def program() -> list[Tensor]:
            x = torch.ones(large, requires_grad=True)
            loss = in_checkpoint(lambda: x.sin().sin().sin().sin().sum(), budget=2 << 30)
            loss.register_hook(allocate)
            loss.backward()
            assert x.grad is not None
            return [x.grad]

        with self.assertRaisesRegex(RuntimeError, "allocate memory"):
            run(program, OFF)
        (gradient, _), report = run(program, "")
        self.assertGreater(total(report, "operators_rerun"), 0)
        x = torch.ones(large, requires_grad=True)
        self.assert_same([gradient], torch.autograd.grad(x.sin().sin().sin().sin().sum(), x))
