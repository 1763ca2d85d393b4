"""The example on two ranks."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

import torch

EXAMPLE = Path(__file__).parent.parent / "ranks.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
SWAP_BLOCKS = "[[rule]]\nmatch = '*block'\ngroup = 'blocks'\n[group.blocks]\nmin_size = 0"


def start(*arguments: str, **environment: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*TORCHRUN, "--local-addr=127.0.0.1", str(EXAMPLE), "--cpu", "--rows=1024", *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def kill_with_a_file_open(process: Path, folder: str) -> None:
    while True:
        os.kill(int(process.name), signal.SIGSTOP)
        files = [os.path.realpath(file) for file in (process / "fd").iterdir()]
        if any(file.startswith(folder) for file in files):
            return os.kill(int(process.name), signal.SIGKILL)
        os.kill(int(process.name), signal.SIGCONT)
        time.sleep(0.01)


def bits(outcome: dict[str, Any]) -> dict[str, bytes]:
    return {name: tensor.numpy().tobytes() for name, tensor in outcome["tensors"].items()}


class Ranks(unittest.TestCase):
    def train(self, *arguments: str, policy: str = "") -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as out:
            launcher = start("--out", out, *arguments, REMAT_POLICY=policy)
            output, _ = launcher.communicate()
            self.assertEqual(launcher.returncode, 0, output)
            return [torch.load(f"{out}/rank-{rank}.pt") for rank in range(2)]

    def test_five_steps_give_the_plain_bits_and_collectives_at_under_half_the_peak(self) -> None:
        plain = self.train(policy="off")
        checkpointed, budgeted = self.train(), self.train("--budgets", "10", "18")
        for ours, theirs in zip(checkpointed + budgeted, 2 * plain, strict=True):
            self.assertEqual(ours["losses"], theirs["losses"])
            self.assertEqual(bits(ours), bits(theirs))
            self.assertEqual(ours["collectives"], theirs["collectives"])
            # In each step, two in forward and their gradients.
            self.assertEqual(ours["collectives"]["tensor-parallel"], 5 * 4)
            self.assertLess(ours["peak_bytes"], theirs["peak_bytes"] / 2)
        self.assertLess(budgeted[0]["peak_bytes"], 0.8 * budgeted[1]["peak_bytes"])

        first, second = (rank["tensors"] for rank in checkpointed)
        self.assertTrue(first["replicated.0.up"].equal(second["replicated.0.up"]))
        self.assertFalse(first["shard.up"].equal(second["shard.up"]))

    def test_killing_a_rank_leaves_no_file_and_no_process(self) -> None:
        with tempfile.TemporaryDirectory() as swap, tempfile.NamedTemporaryFile("w") as policy:
            print(SWAP_BLOCKS, file=policy, flush=True)
            with start(
                "--steps=1000000", REMAT_POLICY=policy.name, REMAT_SWAP_DIR=swap
            ) as launcher:
                try:
                    assert launcher.stdout is not None
                    self.assertTrue(any(line.startswith("step 2:") for line in launcher.stdout))
                    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children")
                    ranks = [Path("/proc", pid) for pid in children.read_text().split()]
                    self.assertEqual(len(ranks), 2)
                    kill_with_a_file_open(ranks[1], swap)
                    launcher.communicate(timeout=150)
                finally:
                    launcher.terminate()
            self.assertNotEqual(launcher.returncode, 0)
            self.assertEqual([rank for rank in ranks if rank.exists()], [])
            self.assertEqual(os.listdir(swap), [])
