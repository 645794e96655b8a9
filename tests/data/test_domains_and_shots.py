from collections import Counter
from dataclasses import replace

import pytest
from stand_ins import lay_out, numbered, source_of, splits_of

from fedmm.config.files import validate
from fedmm.data.federated import distribute
from fedmm.data.gaps import Missing
from fedmm.data.rows import Row
from fedmm.options import build
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Three classes, of 20 pictures in one domain and 10 in the other."""
    pictures = numbered(["art/a", "art/b", "art/c"], 20) + numbered(["real/a", "real/b", "real/c"], 10)
    return {"name": "domains", "root": lay_out(tmp_path_factory.mktemp("domains"), pictures)}


def dealt(data, clients, partition, seed=0, **options):
    splits = splits_of(seed, clients, **data, **options)
    way = build("partition", validate({"partition": partition}).partition)
    shares = distribute(splits, Missing(), way, clients, seed).clients
    assert sorted(row.id for rows in shares for row in rows) == sorted(row.id for row in splits.train)
    return shares


def cells(rows):
    return Counter((row.domain, row.label) for row in rows)


def test_only_a_domain_changes_a_fingerprint():
    row = Row.of("a", None, ["text"], label=1)
    assert row.fingerprint == digest("a", 1, None, ("text",), False) != replace(row, domain="art").fingerprint


def test_each_domain_is_split_on_its_own(data):
    both = splits_of(**data, val_fraction=0.25, shots=3)
    assert cells(both.test) == {(name, k): n for name, n in (("art", 4), ("real", 2)) for k in range(3)}
    assert list(cells(both.train).values()) == [3] * 6
    alone = splits_of(**data, val_fraction=0.25, shots=3, domains=["real"])
    for part in ("train", "validation", "test"):
        assert [row.id for row in getattr(both, part) if row.domain == "real"] == [
            row.id for row in getattr(alone, part)
        ]
    with pytest.raises(UserError, match=r"a \(8 in real\).*Lower it to 8"):
        splits_of(**data, shots=9)


def test_a_class_that_one_domain_lacks_does_not_forbid_shots(tmp_path, capsys):
    lay_out(tmp_path, numbered(["art/a", "art/b", "real/a"], 5))
    assert len(splits_of(name="domains", root=tmp_path, shots=2).train) == 6
    assert "b (0 in real)" in capsys.readouterr().out


def test_clients_hold_one_domain_each(data):
    even = dealt(data, 4, "domain")
    assert [({row.domain for row in rows}, len(rows)) for rows in even] == [({"art"}, 24)] * 2 + [
        ({"real"}, 12)
    ] * 2
    assert [row.id for row in even[0]] != [row.id for row in dealt(data, 4, "domain", seed=1)[0]]
    skewed = dealt(data, 4, {"name": "domain", "alpha": 0.001, "min_rows": 6})
    assert [{row.domain for row in rows} for rows in skewed] == [{"art"}] * 2 + [{"real"}] * 2
    assert all(len(cells(rows)) < 3 and len(rows) >= 6 for rows in skewed)


@pytest.mark.parametrize(("partition", "clients"), [("iid", 4), ("iid", 3), ("domain", 4)])
def test_every_client_gets_its_shots_of_every_class(data, partition, clients):
    shares = dealt(data, clients, partition, shots_per_client=2)
    assert [Counter(row.label for row in rows) for rows in shares] == [{0: 2, 1: 2, 2: 2}] * clients
    if partition == "domain":
        assert [{row.domain for row in rows} for rows in shares] == [{"art"}] * 2 + [{"real"}] * 2


@pytest.mark.parametrize(
    ("clients", "partition", "options", "message"),
    [
        (3, "domain", {}, "a multiple of 2"),
        (4, {"name": "domain", "alpha": 1, "min_rows": 13}, {}, "In the domain real: 24 training rows"),
        (4, "dirichlet", {"shots_per_client": 1}, "no room for label skew"),
        (4, {"name": "domain", "alpha": 1}, {"shots_per_client": 1}, "no room for label skew"),
        (4, "iid", {"shots_per_client": 5}, r"2 clients need 10 rows a class.*Lower it to 4"),
    ],
)
def test_requests_that_cannot_hold(data, clients, partition, options, message):
    with pytest.raises(UserError, match=message):
        dealt(data, clients, partition, **options)


def test_settings_that_do_not_fit_the_dataset(data):
    with pytest.raises(UserError, match="this dataset has no domains"):
        dealt({"name": "folder", "root": data["root"] / "art"}, 2, "domain")
    with pytest.raises(UserError, match="takes the place of shots"):
        source_of(name="demo", shots=1, shots_per_client=1)
