"""Regions and torch.compile."""

import pytest
import torch
from models import SWAP_ALL, Model, step, with_checkpoints

import remat


def compiled(target, **options):
    return torch.compile(target, backend="aot_eager", **options)


def small(model):
    del model.layers[4:]
    # A counter would be compiled again for each value.
    for layer in model.layers:
        layer.calls = torch.zeros(())
    return model


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_a_region_inside_steps_aside_with_a_warning_and_no_break():
    plain, ours = small(Model()), small(with_checkpoints())
    remat.name_modules(ours)
    decorated = remat.checkpoint(ours.__call__)

    def forward(x):
        with remat.checkpoint():
            remat.tag(x, "input")
            return decorated(x)

    expected = step(plain, compiled(plain, fullgraph=True))
    with pytest.warns(remat.RematWarning, match="saves no memory inside torch.compile") as caught:
        assert step(ours, compiled(forward, fullgraph=True)).bits == expected.bits
    assert any(it.filename.endswith("models.py") for it in caught)


def test_a_region_that_was_made_outside_and_is_entered_inside():
    plain, ours, region = small(Model()), small(Model()), remat.checkpoint()

    def forward(x):
        with region:
            return ours(x)

    assert step(ours, compiled(forward)).bits == step(plain, compiled(plain)).bits


@pytest.mark.filterwarnings("ignore:.*has to hold")
@pytest.mark.parametrize(("kind", "share"), [(remat.swap, 0.8), (remat.checkpoint, 1.05)])
def test_a_region_around_each_compiled_block(kind, share):
    def train(wrap):
        model = small(Model())
        for index, layer in enumerate(model.layers):
            model.layers[index] = wrap(compiled(layer))
        return step(model)

    with remat.Policy.parse(SWAP_ALL + "\nin_flight = 0\nprefetch = 0"):
        train(kind).assert_saves(share, train(lambda layer: layer))
