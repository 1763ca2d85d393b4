"""Every form of matrix product is one to `keep`, and has its arithmetic in a report."""

from collections.abc import Callable

import torch
from support import Case, in_checkpoint, total
from torch import Tensor
from torch.nn import functional

M, K, N = 16, 96, 32
KEEP = "[[rule]]\nmatch = '*'\nkeep = ['matmul']"
aten = torch.ops.aten


def products() -> dict[str, tuple[Callable[[], Tensor], float]]:
    """Each with its arithmetic, as a multiple of one plain product's."""
    a, b, batch = torch.randn(M, K), torch.randn(N, K).t(), torch.randn(2, K, N)
    a8, b8, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones(1)
    whole, offsets = functional.ScalingType.TensorWise, torch.tensor([8, 16], dtype=torch.int32)
    sparse, bytes_b = torch.eye(M, K).to_sparse(), (8 * b.t()).to(torch.int8)
    cube, other = torch.randn(N, K, 3), torch.randn(M, 3)
    return {
        "scaled": (lambda: aten._scaled_mm(a8, b8, one, one, out_dtype=torch.float32), 1),
        "scaled again": (
            lambda: functional.scaled_mm(
                a8, b8, one, whole, one, whole, output_dtype=torch.float32
            ),
            1,
        ),
        "grouped": (lambda: aten._grouped_mm(a, batch, offsets), 1),
        "lists": (lambda: aten._foreach_mm([a, a], [b, b])[1], 2),
        "summed": (lambda: torch.addbmm(one, a.expand(2, M, K), batch), 2),
        "quantised": (lambda: aten._weight_int8pack_mm(a, bytes_b, one.repeat(N)), 1),
        "bilinear": (lambda: functional.bilinear(a, other, cube), 3),
        "sparse": (lambda: torch.sparse.mm(sparse, b), 1 / K),
    }


class Matmuls(Case):
    def check(self, product: Callable[[], Tensor], multiple: float) -> None:
        def program() -> list[Tensor]:
            weight = torch.ones(N, requires_grad=True)
            loss = in_checkpoint(lambda: (product() * weight).sum())
            return list(torch.autograd.grad(loss, weight))

        report = self.compare(program)
        self.assertEqual(total(report, "matmuls_rerun"), 1)
        # Some forms fill a small tensor first.
        flops = total(report, "flops_rerun")
        self.assertAlmostEqual(flops, multiple * 2 * M * K * N, delta=M * N + N)
        self.assertEqual(total(self.compare(program, KEEP), "operators_rerun"), 0)

    def test_each_form_is_counted_and_kept(self) -> None:
        for name, (product, multiple) in products().items():
            with self.subTest(name):
                self.check(product, multiple)
