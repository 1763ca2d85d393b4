"""Regions and budgets on CUDA's caching allocator."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import torch
from torch.utils.checkpoint import checkpoint

import driver
from harness import PATIENCE, Case, Net, leaf, region, report_of, statistic

# Room for the sums by which replays are checked, which come and go.
CHECKS = 64 << 10


class Allocator(Case):
    def test_checkpoints_take_no_more_than_pytorchs(self) -> None:
        net = Net()
        plain_peak = net.warm_up()
        peak = net.peak(each=region())
        self.assertLess(peak, 0.35 * plain_peak)
        theirs = net.peak(each=lambda body: checkpoint(body, use_reentrant=False))
        self.assertLess(peak, theirs + CHECKS)

    def test_a_replay_that_outlives_a_failed_backward_leaves_nothing(self) -> None:
        has_begun, has_failed = threading.Event(), threading.Event()

        def linger(_gradient: torch.Tensor) -> None:
            has_begun.set()
            has_failed.wait()

        def fail(_gradient: torch.Tensor) -> None:
            has_begun.wait()
            raise ValueError

        x, on_host = leaf(1024), torch.ones(1, requires_grad=True)
        before = torch.cuda.memory_allocated()
        y = region()(lambda: (x + 1).sin())
        y.register_hook(linger)
        on_host.register_hook(fail)
        with self.assertRaises(ValueError):
            torch.autograd.backward([y.sum(), on_host.sum()])
        has_failed.set()
        # The device's thread comes to this one only after the replay.
        torch.autograd.grad(x.view(-1), x, x.detach())
        del y
        self.assertEqual(torch.cuda.memory_allocated(), before)

    def test_a_budget_is_met_and_used(self) -> None:
        net = Net()
        budget = net.warm_up() // 2
        for _ in range(3):
            self.assertTrue(0.8 * budget < net.peak(region(budget)) <= 1.05 * budget)
        self.assertEqual(self.warnings(), [])

    def test_a_profile_has_the_allocators_peak(self) -> None:
        net = Net()
        net.warm_up()
        peak = net.peak(each=region())
        report = report_of(lambda: net.step(each=region()))
        self.assertAlmostEqual(report["peak_bytes"], peak, delta=CHECKS)

    def test_nothing_is_left_after_a_step(self) -> None:
        net = Net()
        budget = net.warm_up() // 2
        before = torch.cuda.memory_allocated()
        net.step(region(budget))
        net.step(each=region())
        self.assertEqual(torch.cuda.memory_allocated(), before)

    def test_auto_runs_nothing_again_while_there_is_room(self) -> None:
        net = Net()
        net.warm_up()
        (row,) = report_of(lambda: net.step(region("auto")))["regions"]
        self.assertEqual(row["operators_rerun"], 0)

    def test_auto_fits_a_card_that_the_plain_step_does_not(self) -> None:
        net = Net()
        driver.leave_free(net.warm_up() // 2)
        for _ in range(3):
            net.step(region("auto"))
        failures = statistic("num_ooms")
        net.step(region("auto"))
        self.assertEqual(statistic("num_ooms"), failures)
        self.assertRaises(torch.OutOfMemoryError, net.step)

    def test_auto_fits_with_the_asynchronous_backend(self) -> None:
        # libtorch chooses its backend as it loads, so a fork is too late.
        code = """
            import driver, torch
            from harness import Net, region
            net = Net()
            room = net.warm_up() // 2
            driver.leave_free(room)
            peaks = [net.peak(region("auto")) for _ in range(3)]
            print(torch.cuda.get_allocator_backend(), room // 2 < min(peaks))
        """
        child = subprocess.run(
            [sys.executable, "-B", "-c", f"if True:{code}"],
            cwd=Path(__file__).parent,
            env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
            capture_output=True,
            text=True,
            timeout=PATIENCE - 10,
            check=False,
        )
        self.assertEqual(child.stdout, "cudaMallocAsync True\n", child.stderr)
