"""An autograd.Function gets back what it saved, and may do with it what it does without remat."""

import torch
from support import SWAP_ALL, Case, Net, in_checkpoint, total

SWAP = f"[[rule]]\nmatch = '*'\nmode = 'swap'\n{SWAP_ALL}\nin_flight = 0"


def function(saves, backward):
    """A product of matrices, with this backward."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(*saves(x, weight))
            return x @ weight

        @staticmethod
        def backward(ctx, gradient):
            return backward(gradient, *ctx.saved_tensors)

    return Product.apply


def both(x, weight):
    return x, weight


class Functions(Case):
    def check(self, product, prepare=lambda weight: None):
        def block(x, up, down):
            return in_checkpoint(lambda: x + product(x.sin(), up).sin().sin() @ down)

        def program():
            net = Net()
            extras = [prepare(up) for up, _ in net.weights]
            return [*net.step(block), *(extra for extra in extras if extra is not None)]

        self.assertGreater(total(self.compare(program, share=0.6), "operators_rerun"), 0)
        self.assertGreater(total(self.compare(program, SWAP), "swapped_bytes"), 0)

    def test_a_weight_has_its_attributes(self):
        def prepare(weight):
            weight.main_grad = torch.zeros_like(weight)
            return weight.main_grad

        def backward(gradient, x, weight):
            if not hasattr(weight, "main_grad"):
                return gradient @ weight.T, x.T @ gradient
            weight.main_grad += x.T @ gradient
            return gradient @ weight.T, None

        self.check(function(both, backward), prepare)

    def test_an_activation_has_its_attributes(self):
        def saves(x, weight):
            x.scale = 2
            return x, weight

        def backward(gradient, x, weight):
            return gradient @ weight.T, x.T @ gradient * getattr(x, "scale", 1)

        self.check(function(saves, backward))

    def test_a_buffer_is_the_one_that_was_saved(self):
        buffer = torch.ones(())

        def backward(gradient, x, weight, saved):
            return gradient @ weight.T * (saved is buffer), x.T @ gradient

        self.check(function(lambda x, weight: (x, weight, buffer), backward))

    def test_backward_runs_a_graph_that_forward_has_built(self):
        def saves(x, weight):
            with torch.enable_grad():
                inner = x.detach().requires_grad_()
                return inner, inner.tanh(), weight

        def backward(gradient, inner, result, weight):
            result.backward(gradient @ weight.T)
            return inner.grad, None

        self.check(function(saves, backward))

    def test_backward_reads_past_a_view(self):
        def backward(gradient, rows, weight):
            x = rows.as_strided((len(gradient), rows.shape[1]), rows.stride())
            return gradient @ weight.T, x.T @ gradient

        self.check(function(lambda x, weight: (x.clone()[:2], weight), backward))

    def test_backward_frees_what_it_saved(self):
        def backward(gradient, x, weight):
            gradients = gradient @ weight.T, x.T @ gradient
            x.untyped_storage().resize_(0)
            return gradients

        self.check(function(both, backward))
