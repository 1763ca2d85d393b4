"""Outside a region, the recorder is on only while a graph has a use for it."""

import threading
from collections.abc import Callable

import torch
from support import Case, Net, in_checkpoint
from torch import Tensor


def dispatch_keys() -> str:
    # A thread finds out at its next operator that a graph has gone.
    torch.zeros(1)
    return str(torch._C._dispatch_tls_local_include_set())


def budgeted() -> Tensor:
    return in_checkpoint(Net().loss, budget=1 << 30)


def partly_overwritten() -> Tensor:
    history, weight = torch.ones(8, 64), torch.ones(64, requires_grad=True)
    loss = in_checkpoint(lambda: (history[0] + weight).sin().sum())
    history[1] = 2
    return loss


def backward_elsewhere(loss: Tensor) -> None:
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()


class Recorder(Case):
    def test_it_stops_however_the_graph_ends(self) -> None:
        idle = dispatch_keys()
        ends: list[Callable[[Tensor], object]] = [
            Tensor.backward,
            backward_elsewhere,
            Tensor.detach,
        ]
        for forward in (budgeted, partly_overwritten):
            for end in ends:
                with self.subTest(forward=forward.__name__, end=end.__name__):
                    loss = forward()
                    self.assertNotEqual(dispatch_keys(), idle)
                    end(loss)
                    del loss
                    self.assertEqual(dispatch_keys(), idle)
