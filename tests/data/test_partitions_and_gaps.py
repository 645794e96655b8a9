import numpy as np
import pytest
from gaps import gap_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from fedmm.config.files import validate
from fedmm.data.gaps import count_gaps, open_gaps
from fedmm.data.rows import Picture, Row
from fedmm.options import build
from fedmm.utils.errors import UserError


def split(labels, clients, seed=0, **partition):
    return build("partition", validate({"partition": partition}).partition).split(
        np.array(labels), clients, seed
    )


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=120),
    st.integers(1, 12),
    st.sampled_from(
        [{"name": "iid"}, {"name": "shards"}, {"name": "shards", "shards": 15}]
        + [{"name": "dirichlet", "alpha": alpha, "min_rows": 1} for alpha in (1e-9, 0.01, 1, 1e6)]
    ),
)
def test_a_partition_is_valid_and_repeatable_or_refused(labels, clients, partition):
    try:
        shares = split(labels, clients, **partition)
    except UserError:
        assert clients > 1 or len(labels) < partition.get("shards", 0)
        assert clients > len(labels) or partition["name"] == "dirichlet" or "shards" in partition
        return
    assert len(shares) == clients and all(len(share) for share in shares)
    assert sorted(np.concatenate(shares)) == list(range(len(labels)))
    assert all(map(np.array_equal, shares, split(labels, clients, **partition)))


@pytest.mark.parametrize(("min_rows", "message"), [(5, "cannot give each"), (1, "Raise partition.alpha")])
def test_a_hopeless_dirichlet_is_refused(min_rows, message):
    with pytest.raises(UserError, match=message):
        split(np.arange(200) % 10, 100, name="dirichlet", alpha=0.01, min_rows=min_rows)


def test_iid_shares_are_equal_and_depend_on_the_seed():
    shares = split([0] * 103, 10, name="iid")
    assert {len(share) for share in shares} == {10, 11}
    assert not np.array_equal(shares[0], split([0] * 103, 10, seed=1, name="iid")[0])


def test_shards_give_each_client_whole_classes():
    labels = np.arange(200) % 20
    assert [len(set(labels[share])) for share in split(labels, 5, name="shards")] == [4] * 5


def test_dirichlet_follows_the_rule_as_flip_states_it():
    classes, shots, clients, alpha = 20, 8, 4, 0.3

    def literal(rng):
        counts = np.zeros((clients, classes), int)
        for label in range(classes):
            shares = rng.dirichlet([alpha] * clients) * (counts.sum(1) < classes * shots / clients)
            cuts = (np.cumsum(shares / shares.sum()) * shots + 1e-9).astype(int)[:-1]
            counts[:, label] = [len(part) for part in np.split(np.arange(shots), cuts)]
        return counts

    labels, rng = np.arange(classes * shots) % classes, np.random.default_rng(0)
    expected = [(literal(rng) > 0).sum() for _ in range(150)]

    def labels_held(alpha):
        draws = (split(labels, clients, seed, name="dirichlet", alpha=alpha) for seed in range(150))
        return [sum(len(set(labels[share])) for share in shares) for shares in draws]

    assert ks_2samp(labels_held(alpha), expected).pvalue > 0.01
    assert ks_2samp(labels_held(2 * alpha), expected).pvalue < 0.01


def pairs(count, label=0):
    return [
        Row(str(number), label, {"image": Picture("", bytes), "text": ("text",)}) for number in range(count)
    ]


@given(st.integers(0, 150), st.integers(0, 100), st.integers(0, 100), st.integers(0, 100), st.integers(0, 5))
def test_gaps_have_exact_counts_and_nest(count, percent, other_percent, image_percent, seed):
    low, high = (
        open_gaps(pairs(count), each / 100, image_percent / 100, seed)
        for each in sorted([percent, other_percent])
    )
    incomplete = count * max(percent, other_percent) // 100
    no_image = incomplete * image_percent // 100
    assert count_gaps(high) == {
        "complete": count - incomplete,
        "no_image": no_image,
        "no_text": incomplete - no_image,
    }
    assert all(
        ((row.image is None), (not row.texts)) == (row.gaps() == ["image"], row.gaps() == ["text"])
        for row in high
    )
    assert all(gap_of(few) in (None, gap_of(many)) for few, many in zip(low, high, strict=True))


def test_gaps_follow_the_seed_and_not_labels_or_order():
    def gaps(rows, seed):
        return {row.id: gap_of(row) for row in open_gaps(rows, 0.5, 0.5, seed)}

    assert gaps(pairs(40), 0) == gaps(pairs(40, label=3)[::-1], 0) != gaps(pairs(40), 1)


def test_a_row_that_has_a_gap_gets_no_second_one():
    once = open_gaps(pairs(20), 0.5, 1, 0)
    assert count_gaps(open_gaps(once, 1, 0, 1)) == {"complete": 0, "no_image": 10, "no_text": 10}
