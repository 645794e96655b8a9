import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from fedmm.encoders import layers


@pytest.mark.parametrize("is_masked", [False, True])
def test_attention_trained_in_bf16_matches_the_fused_kernel_in_double(monkeypatch, is_masked):
    torch.manual_seed(0)
    given = [torch.randn(3, 2, length, 16).bfloat16().requires_grad_() for length in (5, 7, 7)]
    exact = [each.detach().double().requires_grad_() for each in given]
    mask = (torch.rand(3, 1, 5, 7) < 0.5) | torch.eye(5, 7, dtype=torch.bool) if is_masked else None
    upstream = torch.randn(3, 2, 5, 16)
    monkeypatch.delattr(layers, "scaled_dot_product_attention")  # so that only the short cut can pass

    mixed, expected = layers.attend(*given, mask, 0.0), scaled_dot_product_attention(*exact, mask)

    ours = [mixed, *torch.autograd.grad(mixed, given, upstream)]
    theirs = [expected, *torch.autograd.grad(expected, exact, upstream)]
    for own, other in zip(ours, theirs, strict=True):
        assert (own - other).norm() < 0.01 * other.norm()
