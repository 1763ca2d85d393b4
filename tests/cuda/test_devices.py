"""Regions whose operators are on two devices."""

import torch

import driver
from harness import Case, Net, leaf, region, statistic


class Devices(Case):
    def test_a_replay_makes_a_tensor_on_the_device_that_was_current(self) -> None:
        batch, weight = leaf(4096, 1024, device=1).detach(), leaf(1, device=1)
        with torch.cuda.device(1):
            loss = region()(lambda: (batch @ torch.ones(1024, 8, device="cuda") * weight).sum())
        with driver.traced() as trace:
            # This may be for a write, so the product is made again at once.
            batch.data_ptr()
        self.assertEqual([call.stream[0] for call in trace.of("kernel", "Fill")], [1])
        loss.backward()

    def test_a_size_is_for_both_together(self) -> None:
        net = Net(devices=2)
        budget = net.warm_up()
        for _ in range(3):
            self.assertLessEqual(max(net.peak(region(budget), device=at) for at in (0, 1)), budget)
        self.assertEqual(self.warnings(), [])

    def test_a_size_that_the_second_device_misses_is_warned_of(self) -> None:
        x, y = leaf(1024), leaf(32768, 256, device=1)
        region(y.nbytes)(lambda: x.sin().sum().to(y.device) + (y.sin() * y.cos()).sum()).backward()
        self.assertRegex("".join(self.warnings()), "cannot meet its budget")

    def test_auto_fits_the_smaller_device_and_says_what_that_costs(self) -> None:
        net = Net(blocks=24, devices=2)
        driver.leave_free(net.warm_up(device=1) // 2, device=1)
        for _ in range(3):
            net.step(region("auto"))
        failures = statistic("num_ooms", 1)
        net.step(region("auto"))
        self.assertEqual(statistic("num_ooms", 1), failures)
        (warning,) = self.warnings()
        self.assertIn("runs on cuda:0 and cuda:1", warning)

    def test_auto_is_silent_while_both_have_room(self) -> None:
        Net(devices=2).step(region("auto"))
        self.assertEqual(self.warnings(), [])
