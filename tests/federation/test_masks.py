import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, kstest

from fedmm.federation.privacy.masks import Masks, add_covered, public_key_of, session_of, uncover
from fedmm.utils.errors import UserError

KEYS = [X25519PrivateKey.from_private_bytes(bytes([n + 1]) * 32) for n in range(8)]
PUBLIC = [public_key_of(key) for key in KEYS]


def covered(site, values, sites=3, message="first", plan="a plan", roster=None):
    roster = roster or PUBLIC[:sites]
    return Masks(KEYS[site], session_of(plan, roster)).cover(values, message, roster)


@given(st.integers(3, 7), st.integers(0, 10**6), st.sampled_from([1e-4, 1, 1e7]))
def test_the_masked_total_is_the_plain_one(sites, seed, scale):
    values = scale * torch.randn(
        sites, 50, generator=torch.Generator().manual_seed(seed), dtype=torch.float64
    )
    total = uncover(add_covered(covered(site, own, sites) for site, own in enumerate(values)))
    torch.testing.assert_close(total, values.sum(0), rtol=0, atol=1e-7)


@pytest.mark.parametrize("known", [0, 1], ids=["alone", "with another site's help"])
def test_a_message_is_uniform_whatever_it_holds(known):
    values = torch.arange(50_000).double() % 7
    words = add_covered(covered(site, values) for site in range(1 + known)).numpy().view(np.uint64)
    assert kstest(words / 2.0**64, "uniform").pvalue > 0.001
    by_place = words.view(np.uint8).reshape(-1, 8).T
    assert min(chisquare(np.bincount(own, minlength=256)).pvalue for own in by_place) > 1e-4
    for own in (words / 2.0**64, by_place[4]):  # the values lie in the fifth byte
        assert abs(np.corrcoef(own[:-1], values)[0, 1]) < 0.02
        assert abs(np.corrcoef(own[:-1], own[1:])[0, 1]) < 0.02


def test_a_mask_serves_one_message_of_one_session():
    zeros = torch.zeros(1000)
    first = covered(0, zeros)
    assert covered(0, zeros).equal(first)
    for other in ({"message": "second"}, {"plan": "another"}, {"sites": 4}):
        assert (covered(0, zeros, **other) != first).all()


def test_a_total_that_is_not_of_each_sites_own_message_is_refused():
    ones = torch.ones(9)
    *others, last = (covered(site, ones) for site in range(3))
    changed = [
        last + torch.eye(10, dtype=torch.int64)[place] * 2**bit for place in (0, 8, 9) for bit in (0, 40)
    ]
    swapped_key = covered(7, ones, roster=[*PUBLIC[:2], PUBLIC[7]])
    foreign = covered(2, ones, plan="another"), covered(2, ones, message="second"), swapped_key
    for instead in ([], [last, last], *([each] for each in (*changed, *foreign))):
        with pytest.raises(UserError, match="do not cancel"):
            uncover(add_covered([*others, *instead]))


@pytest.mark.parametrize("value", [2**31 / 3, -1e12, torch.inf, torch.nan])
def test_a_value_that_could_overflow_is_refused(value):
    with pytest.raises(UserError, match="could overflow"):
        covered(0, torch.tensor([0, value], dtype=torch.float64))


def test_the_largest_values_that_are_allowed_add_up():
    values = torch.tensor([1, -1]).double() * (2**31 // 3)
    assert uncover(add_covered(covered(site, values) for site in range(3))).equal(3 * values)


def test_a_key_that_would_give_a_known_secret_is_refused():
    with pytest.raises(UserError, match="not a key"):
        covered(0, torch.ones(2), roster=[*PUBLIC[:2], "00" * 32])
