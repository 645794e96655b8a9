"""Linear layers through oneDNN give what torch's own do."""

import copy

import pytest
import torch
from torch import nn

from fedmm.baselines.multimodal.attention import Block
from fedmm.utils import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_quick_layer_has_the_plain_ones_output_and_gradients(monkeypatch, has_bias):
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    plain, states = nn.Linear(300, 256, has_bias), torch.randn(3, 5, 300, requires_grad=True)
    quick, upstream = products.with_quick_products(copy.deepcopy(plain)), torch.randn(3, 5, 256)
    assert "OneDnn" in quick(states).grad_fn.name()
    found, expected = (
        [layer(states), *torch.autograd.grad(layer(states), [states, *layer.parameters()], upstream)]
        for layer in (quick, plain)
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_the_next_layer_may_change_a_quick_ones_output_in_place(monkeypatch):
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    layer, states = products.QuickLinear(300, 256), torch.randn(3, 5, 300)
    found = torch.autograd.grad(layer(states).relu_().sum(), layer.weight)
    expected = torch.autograd.grad(nn.Linear.forward(layer, states).relu().sum(), layer.weight)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("size", [(32, 48), (35, 50)])
def test_patches_are_embedded_as_by_the_convolution_whose_weights_they_have(size):
    ours, plain, pixels = products.PatchEmbedding(96, 16), nn.Conv2d(3, 96, 16, 16), torch.randn(2, 3, *size)
    plain.load_state_dict(ours.state_dict())
    found, expected = ours(pixels), plain(pixels).flatten(2).mT
    for tokens in (found, expected):
        tokens.square().sum().backward()
    torch.testing.assert_close([found, ours.weight.grad], [expected, plain.weight.grad], atol=1e-4, rtol=1e-4)


def test_a_block_pools_before_its_last_layer_to_the_same_effect():
    block, tokens, context = Block(8, 2), torch.randn(3, 4, 8), torch.randn(3, 2, 8)
    own, theirs = torch.arange(4) < torch.tensor([[4], [2], [0]]), torch.ones(3, 2, dtype=torch.bool)
    every = block(tokens, context, theirs)
    expected = torch.stack([every[0].mean(0), every[1, :2].mean(0), torch.zeros(8)])
    torch.testing.assert_close(block.pooled(tokens, context, theirs, own), expected)
