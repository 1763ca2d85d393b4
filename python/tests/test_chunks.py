"""remat.chunked."""

import copy

import pytest
import torch
from models import Block, bits, step
from torch import nn

import remat


@pytest.mark.parametrize("dim", [0, -2])
def test_the_bits_of_the_same_pieces_in_less_memory(dim):
    plain, ours = Block(), Block()
    ours.load_state_dict(plain.state_dict())
    assert remat.chunked(ours, dim=dim, size=60) is ours
    ours = copy.deepcopy(ours)
    expected = step(plain, lambda x: torch.cat([plain(it, 2.0) for it in x.split(60)]).sum())
    actual = step(ours, lambda x: ours(x, scale=2.0).sum())
    actual.assert_saves(0.5, expected)
    assert actual.regions == [("Block", "checkpoint", 9)]


class Several(nn.Module):
    def forward(self, x, result=None):
        return {"pair": (x.sin(), x.cos()), "other": result(x) if result else None}


@pytest.mark.parametrize(("rows", "size"), [(5, 2), (0, 2), (3, 2**70)])
def test_a_keyword_and_several_results(rows, size):
    x = torch.arange(float(rows))
    result = remat.chunked(Several(), dim=0, size=size)(x=x)
    assert (bits(result["pair"]), result["other"]) == (bits([x.sin(), x.cos()]), None)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((), TypeError, "needs its first argument"),
        (([1],), TypeError, "must be a tensor, not list"),
        ((torch.ones(()),), ValueError, r"`dim` is 0, but .* first argument has shape \[\]"),
        ((torch.ones(3), torch.sum), ValueError, r"result has shape \[\]"),
        ((torch.ones(3), len), ValueError, "are no tensors, and differ"),
    ],
)
def test_a_bad_call(arguments, error, words):
    with pytest.raises(error, match=words):
        remat.chunked(Several(), dim=0, size=2)(*arguments)
