"""A replay chooses forward's kernels, whatever libtorch's settings are by then."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from driver import Call, traced
from harness import Case, leaf, region

MATMUL = torch.backends.cuda.matmul


def kernel(call: Call) -> object:
    return call.name, {key: value for key, value in call.details.items() if key not in ("a", "b")}


class Settings(Case):
    def products(self, product: Callable[[], Tensor], change: Callable[[], object]) -> list[object]:
        """The kernels of `product` in a region, which its replay after `change` must repeat."""
        with traced() as forward:
            loss = region()(lambda: (product() * leaf(1)).sum())
        change()
        # The product's inputs need no gradient, so backward multiplies only to replay.
        with traced() as backward:
            loss.backward()
        kernels = [kernel(call) for call in forward.of("gemm")]
        self.assertNotEqual(kernels, [])
        self.assertEqual([kernel(call) for call in backward.of("gemm")], kernels)
        return kernels

    def check(
        self,
        choose: Callable[[bool], object],
        dtype: torch.dtype = torch.float32,
        has_bias: bool = False,
    ) -> None:
        x, bias = leaf(256, 256, dtype=dtype).detach(), leaf(256, dtype=dtype).detach()
        product = partial(torch.nn.functional.linear, x, x, bias if has_bias else None)
        kernels = []
        for in_forward in (True, False):
            choose(in_forward)
            kernels.append(self.products(product, partial(choose, not in_forward)))
        self.assertNotEqual(kernels[0], kernels[1], "the setting does not show in the trace")

    def test_tf32(self) -> None:
        self.check(partial(setattr, MATMUL, "allow_tf32"))

    def test_tf32_in_cublaslt(self) -> None:
        self.check(partial(setattr, MATMUL, "allow_tf32"), has_bias=True)

    def test_tf32_by_its_newer_name(self) -> None:
        self.check(lambda is_on: setattr(MATMUL, "fp32_precision", "tf32" if is_on else "ieee"))

    def test_the_guard_against_tf32_in_matrix_power(self) -> None:
        MATMUL.allow_tf32 = True
        x = leaf(256, 256).detach()
        guarded = self.products(lambda: torch.linalg.matrix_power(x, 2), lambda: None)
        self.assertNotEqual(guarded, self.products(lambda: x @ x, lambda: None))

    def test_reduced_precision_reductions_of_float16(self) -> None:
        choose = partial(setattr, MATMUL, "allow_fp16_reduced_precision_reduction")
        self.check(choose, torch.float16)

    def test_reduced_precision_reductions_of_bfloat16(self) -> None:
        choose = partial(setattr, MATMUL, "allow_bf16_reduced_precision_reduction")
        self.check(choose, torch.bfloat16)
        self.check(choose, torch.bfloat16, has_bias=True)

    def test_accumulation_in_float16(self) -> None:
        self.check(partial(setattr, MATMUL, "allow_fp16_accumulation"), torch.float16)

    def test_the_preferred_blas(self) -> None:
        prefer = torch.backends.cuda.preferred_blas_library
        self.check(lambda is_on: prefer("cublaslt" if is_on else "cublas"))
