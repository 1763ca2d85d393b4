"""FSDP frees each layer's weights after its forward, and refills them for its backward."""

import os
import subprocess
import tempfile
from pathlib import Path

import torch
from support import TORCHRUN, Case, Net, in_checkpoint, total
from torch import Tensor


class Sharding(Case):
    def test_a_hook_refills_a_weight(self) -> None:
        def program() -> list[Tensor]:
            net = Net(1)
            weight = net.weights[0][0]
            contents, storage = weight.detach().clone(), weight.untyped_storage()

            def refill(_: Tensor) -> None:
                storage.resize_(contents.nbytes)
                weight.data.copy_(contents)

            y = in_checkpoint(lambda: (net.x @ weight).sin().cos())
            storage.resize_(0)
            y.register_hook(refill)
            y.sum().backward()
            return net.gradients()

        report = self.compare(program)
        self.assertEqual((total(report, "matmuls_rerun"), total(report, "kept_bytes")), (1, 0))

    def test_two_ranks_have_the_plain_bits_and_the_peak_of_pytorchs_checkpoint(self) -> None:
        with tempfile.TemporaryDirectory() as out:
            script = Path(__file__).with_name("sharded.py")
            ended = subprocess.run(
                [*TORCHRUN, "--local-addr=127.0.0.1", script, out],
                env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
                capture_output=True,
                text=True,
                check=False,
            )
            self.assertEqual(ended.returncode, 0, ended.stderr)
            ranks = [torch.load(f"{out}/rank-{rank}.pt") for rank in range(2)]
        self.assertNotIn({}, ranks)
        for setting, ways in (item for rank in ranks for item in rank.items()):
            plain, theirs = ways.pop("plain"), ways.pop("pytorch")
            self.assertNotEqual(ways, {})
            shares = {way: round(ours["peak"] / theirs["peak"], 2) for way, ours in ways.items()}
            print(f"{setting}: plain {plain['peak'] / theirs['peak']:.2f}, {shares}")
            self.assertGreater(plain["peak"], 1.3 * theirs["peak"])
            for way, ours in ways.items():
                with self.subTest(setting=setting, way=way):
                    self.assert_same(ours["tensors"], plain["tensors"])
                    self.assertLessEqual(ours["peak"], 1.1 * theirs["peak"])
                    self.assertNotIn("is a copy", str(ours["report"]["held"]))
