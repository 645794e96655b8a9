import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmm.data.gaps import Missing, count_gaps, open_client_gaps, open_gaps
from fedmm.data.rows import Picture, Row
from fedmm.utils.errors import UserError


def clients_of(*sizes):
    picture = Picture("p", bytes)
    return [
        [Row(f"{k}-{n}", 0, {"image": picture, "text": ("text",)}) for n in range(size)]
        for k, size in enumerate(sizes)
    ]


def counts(clients, seed=0, **missing):
    return [tuple(count_gaps(rows).values()) for rows in open_client_gaps(clients, Missing(**missing), seed)]


def test_each_client_has_its_own_rate_and_a_short_list_repeats():
    found = counts(clients_of(20, 20, 10, 10), client_ratios=[0, 0.5, 1], image_share=0.3)
    assert found == [(20, 0, 0), (10, 3, 7), (0, 3, 7), (10, 0, 0)]


@given(st.integers(0, 3), st.integers(0, 3), st.integers(0, 99))
def test_whole_clients_lose_a_modality_and_the_others_keep_their_gaps(images, texts, seed):
    clients = clients_of(*[30] * 6)
    plain = counts(clients, seed, ratio=0.2)
    found = counts(clients, seed, ratio=0.2, image_only_clients=images, text_only_clients=texts)
    changed = [now for now, before in zip(found, plain, strict=True) if now != before]
    assert sorted(changed) == [(0, 0, 30)] * images + [(0, 30, 0)] * texts


def test_one_ratio_opens_the_same_gaps_under_any_partition():
    clients = clients_of(7, 13, 20)
    opened = open_client_gaps(clients, Missing(ratio=0.5), 3)
    pooled = open_gaps([row for rows in clients for row in rows], 0.5, 0.5, 3)
    assert [row for rows in opened for row in rows] == pooled


def test_settings_that_cannot_hold_are_refused():
    with pytest.raises(UserError, match="client_ratios describe 3 clients, but there are 2"):
        counts(clients_of(4, 4), client_ratios=[0, 0, 1])
    with pytest.raises(UserError, match="text_only_clients describe 3 clients"):
        counts(clients_of(4, 4), image_only_clients=2, text_only_clients=1)
    with pytest.raises(ValueError, match="takes the place of ratio"):
        Missing(ratio=0.1, client_ratios=[0.5])
