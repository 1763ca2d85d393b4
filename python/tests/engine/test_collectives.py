"""Collectives that write from another thread."""

import os
import threading
from typing import Any

import torch
import torch.distributed as dist
from support import Case, in_checkpoint
from torch import Tensor


class Collectives(Case):
    """Both ranks are threads of this process, so that the test can hold one back."""

    def setUp(self) -> None:
        super().setUp()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store, self.groups = dist.HashStore(), dict[int, Any]()

        def join(rank: int) -> None:
            self.groups[rank] = dist.ProcessGroup(store, rank, 2)
            gloo = dist.ProcessGroupGloo(store, rank, 2)
            kind = dist.ProcessGroup.BackendType.GLOO
            self.groups[rank]._register_backend(torch.device("cpu"), kind, gloo)

        other = threading.Thread(target=join, args=[1])
        other.start()
        join(0)
        other.join()

    def test_a_sum_begins_while_an_operator_writes_to_the_rest_of_its_buffer(self) -> None:
        ours, theirs, half = self.groups[0], self.groups[1], 2 << 20

        def other_rank() -> None:
            for size in (1, 1, 1, 1, half):
                theirs.allreduce([torch.ones(size)]).wait()

        def body(x: Tensor) -> Tensor:
            # These keep Gloo's threads from the sum until the other rank comes.
            earlier = [ours.allreduce([torch.ones(1)]) for _ in range(4)]
            buffer = x * 2
            first, second = buffer.detach().chunk(2)
            work = ours.allreduce([first])
            # It most likely comes during this slow operator. Any other time must do as well.
            other = threading.Timer(0.02, other_rank)
            other.start()
            second.polygamma_(2)
            for each in (*earlier, work):
                each.wait()
            other.join()
            return buffer.sin().sin().sin().sum()

        def program() -> list[Tensor]:
            x = (torch.rand(2 * half) + 1).requires_grad_()
            return list(torch.autograd.grad(in_checkpoint(lambda: body(x)), x))

        self.assertEqual(self.compare(program)["regions"][0]["operators_rerun"], 2)
