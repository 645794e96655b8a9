import pytest
import torch

from fedmm.baselines.multimodal import private_sums as sent
from fedmm.baselines.multimodal.private_scales import Scales, Scored

ROWS = 20_000


def multiple_for(sureness, noise, modalities=("image",)):
    """Two normal classes, whose true log-likelihood ratio is known. A second modality repeats the first."""
    draw, labels = torch.Generator().manual_seed(0), torch.arange(ROWS) % 2
    means, deviation = torch.tensor([[0.1, 0, 0], [-0.1, 0, 0]]).double(), 0.2
    rows = (means[labels] + deviation * torch.randn(ROWS, 3, generator=draw)).repeat(1, len(modalities))
    sums = {
        "image/products": sent.PRODUCTS * sent.triangle(rows.T @ rows),
        "image/together": torch.full((len(modalities),) * 2, sent.TOGETHER * ROWS).double(),
        "noise_variance": torch.tensor(noise**2),
    }
    weight = sureness * means / deviation**2
    heads = dict.fromkeys(modalities, Scored(weight, means, (weight * means).sum(1)))
    return Scales(sums, dict.fromkeys(modalities, 3), torch.full((2,), 0.5).double(), False, 1).multiple_for(
        heads
    )


def test_a_head_that_is_too_sure_is_brought_back_to_the_true_ratio():
    assert multiple_for(4, noise=1) == pytest.approx(1 / 4, rel=0.1)
    assert multiple_for(1, noise=1) == pytest.approx(1, rel=0.1)
    assert multiple_for(1 / 4, noise=1) == 1


def test_a_modality_that_repeats_the_other_does_not_count_twice():
    assert multiple_for(1, noise=1, modalities=("image", "text")) == pytest.approx(1 / 2, rel=0.1)


def test_products_that_drown_in_noise_change_nothing():
    assert multiple_for(4, noise=10_000) == pytest.approx(1)


def test_a_triangle_keeps_inner_products():
    one, other = torch.randn(2, 5, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    one, other = one + one.T, other + other.T
    assert sent.triangle(one) @ sent.triangle(other) == pytest.approx((one * other).sum().item())
