import json
import shutil
from collections import Counter
from operator import truediv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stand_ins import sizes, splits_of

from fedmm.data.holding_out import hold_out
from fedmm.data.rows import Row
from fedmm.data.sources.layouts import benchmarks
from fedmm.utils.errors import UserError


@pytest.fixture
def cub(tmp_path):
    """Two classes of two birds in CUB's layout, with ids that have gaps."""
    index = tmp_path / "CUB_200_2011"
    files = {5: "003.Tall_Tern/a.jpg", 6: "003.Tall_Tern/b.jpg", 20: "010.Wren/c.jpg", 21: "010.Wren/d.jpg"}
    for file in files.values():
        for folder in (index / "images", tmp_path / "text_c10"):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(index / "images" / file)
        (tmp_path / "text_c10" / file).with_suffix(".txt").write_bytes(
            "a\ufffd\ufffdbird\r\n\r\ntwo\r\n".encode()
        )
    (index / "images.txt").write_text("".join(f"{number} {file}\n" for number, file in files.items()))
    (index / "classes.txt").write_text("10 010.Wren\n3 003.Tall_Tern\n\n")
    (index / "image_class_labels.txt").write_text("5 3\n6 3\n20 10\n21 10\n")
    (index / "train_test_split.txt").write_text("5 1\n6 0\n20 0\n21 1\n")
    return tmp_path


def test_cub_is_read_by_its_index(cub):
    splits = splits_of(name="cub200", root=cub)
    assert splits.class_names == ["Tall Tern", "Wren"]
    assert [(row.id, row.label) for row in splits.train] == [("a", 0), ("d", 1)]
    assert [(row.id, row.label) for row in splits.test] == [("b", 0), ("c", 1)]
    assert splits.train[0].texts == ("a bird", "two")
    assert splits.train[0].picture.decode().mode == "RGB"


def test_a_benchmarks_bad_picture_is_named_before_any_work(cub):
    (cub / "CUB_200_2011/images/010.Wren/d.jpg").write_text("not a picture")
    with pytest.raises(UserError, match=r"d\.jpg does not open as an image"):
        splits_of(name="cub200", root=cub)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: shutil.rmtree(root / "text_c10"), r"text_c10/ .*github.com/reedscot"),
        (lambda root: (root / "text_c10/010.Wren/c.txt").unlink(), r"lacks files.*c\.txt"),
        (lambda root: (root / "text_c10/010.Wren/c.txt").write_text("\n"), "holds no caption"),
        (
            lambda root: (root / "CUB_200_2011/images.txt").write_text(
                "20 010.Wren/c.jpg\n21 010.Wren/c.jpg"
            ),
            "Several rows are named c",
        ),
        (lambda root: (root / "CUB_200_2011/train_test_split.txt").write_text("5 1"), "do not agree"),
    ],
)
def test_an_incomplete_copy_says_what_it_lacks(cub, damage, message):
    damage(cub)
    with pytest.raises(UserError, match=message):
        splits_of(name="cub200", root=cub)


def test_a_wrong_root_lists_the_files_and_their_homes(tmp_path):
    with pytest.raises(UserError, match=r"(?s)imagelabels.mat .*robots.ox.ac.uk.*cat_to_name.json .*CoOp"):
        splits_of(name="flowers102", root=tmp_path)
    with pytest.raises(UserError, match=r"(?s)jpg/ .*robots.ox.ac.uk.*split_zhou_OxfordFlowers"):
        splits_of(name="flowers102", root=tmp_path, split="coop")


def test_sample_cub(sample_data):
    splits = splits_of(name="cub200", root=sample_data / "cub200", classes=20)
    assert sizes(splits) == (280, 0, 280)
    assert splits.class_names[:2] == ["Parakeet Auklet", "Indigo Bunting"]
    for row in splits.train + splits.test:
        assert len(row.texts) == 10
        assert splits.class_names[row.label].replace(" ", "_") in row.picture.name


@pytest.mark.parametrize(
    ("split", "expected"),
    [("official", (531, 384, 1125)), ("coop", (1020, 408, 612)), ("fedmvp", (1836, 0, 204))],
)
@pytest.mark.soak
def test_sample_flowers_agree_with_coops_own_labels(sample_data, split, expected):
    root = sample_data / "flowers102"
    splits = splits_of(name="flowers102", root=root, split=split)
    assert sizes(splits) == expected
    lists = json.loads((root / "split_zhou_OxfordFlowers.json").read_text())
    names = {file: name for entries in lists.values() for file, _, name in entries}
    assert all(splits.class_names[row.label] == names[f"{row.id}.jpg"] for row in splits.train + splits.test)


def test_flowers_without_their_captions_are_the_same_rows_with_no_text(sample_data):
    with_text, without = (
        splits_of(name="flowers102", root=sample_data, classes=3, captions=reads) for reads in (True, False)
    )
    assert with_text.has_text and not without.has_text
    assert [row.id for row in without.train + without.test] == [
        row.id for row in with_text.train + with_text.test
    ]


@pytest.mark.parametrize(("source", "train", "test"), [("cub200", 10610, 1178), ("flowers102", 7370, 819)])
def test_the_fedmvp_split_has_the_papers_sizes(source, train, test):
    rows = [Row(str(number), number % 97) for number in range(train + test)]
    share = truediv(*benchmarks()[source].splits["fedmvp"].test_rows)
    assert len(hold_out([[row] for row in rows], share, 0, "test")) == test


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.floats(0.05, 0.5), st.integers(0, 9))
def test_holding_out_is_stratified_and_loses_no_class(class_sizes, share, seed):
    rows = [Row(f"{label}-{n}", label) for label, size in enumerate(class_sizes) for n in range(size)]
    ids = hold_out([[row] for row in rows], share, seed, "test")
    kept, held = ([row for row in rows if (row.id in ids) == side] for side in (False, True))
    assert {row.label for row in kept} == set(range(len(class_sizes)))
    assert len(held) == min(round(share * len(rows)), len(rows) - len(class_sizes))
    counts = Counter(row.label for row in held)
    shares = [(counts[label], size) for label, size in enumerate(class_sizes) if counts[label] < size - 1]
    # No class could give up a row to another and leave the two closer in proportion.
    assert all((a - 0.5) / m <= (b + 0.5) / n for a, m in shares for b, n in shares)


def test_validation_is_taken_only_when_asked_and_leaves_the_test_rows_alone():
    plain, validated = splits_of(name="demo"), splits_of(name="demo", val_fraction=0.25)
    assert (sizes(plain), sizes(validated)) == ((144, 0, 36), (108, 36, 36))
    assert [row.id for row in plain.test] == [row.id for row in validated.test]
    assert [row.id for row in plain.test] != [row.id for row in splits_of(seed=1, name="demo").test]


def test_shots_and_classes():
    assert Counter(row.label for row in splits_of(name="demo", classes=2, shots=3).train) == {0: 3, 1: 3}
    with pytest.raises(UserError, match="Lower it to 24"):
        splits_of(name="demo", shots=25)
    with pytest.raises(UserError, match="the dataset has 6"):
        splits_of(name="demo", classes=7)
