"""No test row reaches training, by its mark, its picture or its group."""

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import PngImagePlugin
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from stand_ins import picture, sizes, splits_of
from surveys import draw, save, survey, words_for

from fedmm.commands.inspect import inspect
from fedmm.data.holding_out import hold_out
from fedmm.data.leaks import warnings_about
from fedmm.data.rows import Picture, Row
from fedmm.data.units import units_of
from fedmm.utils.errors import UserError

LINEAR = "method=toys:Linear"


@pytest.mark.parametrize("mark", ["test", "Validation"])
@pytest.mark.parametrize("others", [{}, {"label": "", "split": "train"}])
def test_held_out_rows_are_not_trained_on_for_want_of_others(tmp_path, mark, others):
    records = [each | {"split": mark} | (others if n % 2 else {}) for n, each in enumerate(survey(tmp_path))]
    table = save(tmp_path / "rows.csv", records)
    with pytest.raises(UserError, match=f"no labelled split named train, only {mark.lower()}"):
        splits_of(name="table", root=table)
    assert splits_of(name="table", root=table, split="random").train


def test_nor_are_they_in_folders_or_a_hub_dataset(tmp_path, capsys):
    for number in range(8):
        draw(
            tmp_path / "folders" / ("test", "val")[number % 2] / "ab"[number // 4] / f"{number}.png",
            seed=number,
        )
    records = [
        each | {"split": ("train", "test")[n > 11]} for n, each in enumerate(survey(tmp_path / "marked"))
    ]
    (rows := datasets.Dataset.from_list(records)).save_to_disk(tmp_path / "marked")
    datasets.DatasetDict(test=rows.remove_columns("split")).save_to_disk(tmp_path / "alone")
    for name, root, message in (
        ("folder", "folders", "no labelled split named train"),
        ("hub", "alone", "no labelled split named train"),
        ("hub", "marked", "marks test rows in its column 'split'"),
    ):
        with pytest.raises(UserError, match=message):
            splits_of(name=name, root=str(tmp_path / root))
    renamed = [{key.replace("split", "part"): value for key, value in each.items()} for each in records]
    splits_of(name="table", root=save(tmp_path / "marked/rows.csv", renamed), rules=1)
    assert "rows marked test in the column 'part' may be trained on" in capsys.readouterr().out


def captions(folder):
    """Three rows a picture: under its name, as a copy, and as a copy with other metadata."""
    about = PngImagePlugin.PngInfo()
    about.add_text("Author", "someone")
    return [
        {
            "image": draw(folder / f"{n}-{copy}.png", seed=n, pnginfo=info),
            "text": f"{n} {copy}",
            "label": "ab"[n % 2],
        }
        for n in range(20)
        for copy, info in enumerate((None, None, about))
    ]


@pytest.mark.parametrize("source", ["table", "folder", "hub"])
def test_our_split_keeps_a_pictures_rows_together(tmp_path, source):
    records = captions(tmp_path)
    root = {"table": save(tmp_path / "rows.csv", records), "folder": tmp_path / "tree", "hub": tmp_path}[
        source
    ]
    if source == "hub":
        datasets.Dataset.from_list(records).save_to_disk(tmp_path)
    for each in records if source == "folder" else ():
        (root / each["label"]).mkdir(parents=True, exist_ok=True)
        (tmp_path / each["image"]).rename(root / each["label"] / each["image"])
    splits = splits_of(name=source, root=str(root), val_fraction=0.25)
    parts = splits.train, splits.validation, splits.test
    assert sizes(splits) == (36, 12, 12)
    assert sum(len({row.picture.decode().tobytes() for row in rows}) for rows in parts) == 20
    assert warnings_about(splits) == []


def test_a_groups_rows_stay_together_and_a_given_split_is_warned_of(tmp_path):
    records = [each | {"patient": (str, float)[n % 2](n // 6)} for n, each in enumerate(survey(tmp_path, 60))]
    data = {"name": "table", "root": save(tmp_path / "rows.csv", records), "columns": {"group": "patient"}}
    splits = splits_of(**data)
    assert sizes(splits) == (48, 0, 12) and len({int(row.id.split(".")[0]) // 6 for row in splits.test}) == 2
    save(data["root"], [each | {"split": ("train", "test")[n > 56]} for n, each in enumerate(records)])
    assert "3 test row(s) have the same group as a training row" in warnings_about(splits_of(**data))[0].text
    save(data["root"], [each | {"patient": "all one"} for each in records])
    with pytest.raises(UserError, match="0 test rows"):
        splits_of(**data)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 2)), min_size=1, max_size=20))
def test_units_are_the_connected_rows_and_none_is_divided(cells):
    rows = [
        Row(
            str(n),
            label,
            {"image": Picture("", picture(shade).__bytes__)},
            group=str(group) if group else None,
        )
        for n, (shade, group, label) in enumerate(cells)
    ]
    linked = [[a[0] == b[0] or a[1] == b[1] != 0 for b in cells] for a in cells]
    count, components = connected_components(coo_array(linked))
    units = units_of(rows)
    held = hold_out(units, 0.3, 0, "test")
    assert len(units) == count and all(len({components[int(row.id)] for row in unit}) == 1 for unit in units)
    assert all(len({row.id in held for row in unit}) == 1 for unit in units) and len(held) < len(rows)


def test_train_and_its_page_say_what_inspect_does(lab, capsys):
    records = [each | {"split": ("train", "test")[n % 3 == 2]} for n, each in enumerate(captions(lab.folder))]
    records = [
        each | {"client": "AB"[n % 2], "label": ("a", "b", "a|b")[n // 3 % 3]}
        for n, each in enumerate(records)
    ]
    words = words_for(save(lab.folder / "rows.csv", records), LINEAR, "partition=iid", "data.rules=1")
    inspect(lab.config(*words))
    inspected, run = capsys.readouterr().out, lab.train(*words)
    trained = capsys.readouterr().out
    for text in (inspected, trained, (run.folder / "report.html").read_text()):
        assert "20 test row(s) have the same picture as a training row" in text
        assert "A row takes one label" in text
    assert "names 2 sites" in inspected and "Set partition=column" in trained


def test_the_earlier_rules_keep_their_split_and_their_spellings(lab, no_pages, capsys):
    records = [each | {"label": {"a": "1.0", "b": "2"}[each["label"]]} for each in captions(lab.folder)]
    words = words_for(save(lab.folder / "rows.csv", records), LINEAR)
    old = lab.train(*words, "data.legacy=true", output="old")
    assert old.results["classes"] == ["1.0", "2"] and "same picture" in capsys.readouterr().out
    new = lab.train(*words, output="new").results
    assert (
        new["classes"] == ["1", "2"]
        and new["fingerprints"]["dataset"] != old.results["fingerprints"]["dataset"]
    )


@pytest.mark.parametrize(
    "layout", [["a", "b", "test/a"], ["training_set/a", "test_set/a"], ["a/train", "a/test", "b"]]
)
def test_test_pictures_in_an_unknown_layout_are_refused(tmp_path, layout):
    for number, folder in enumerate(layout * 3):
        draw(tmp_path / folder / f"{number}.png", seed=number)
    with pytest.raises(UserError, match="seems to hold test pictures"):
        splits_of(name="folder", root=tmp_path)


def test_a_jpeg_and_its_png_copy_are_one_picture(tmp_path):
    draw(jpeg := tmp_path / "a.jpg")
    pictures = [Picture.from_file(jpeg), Picture.from_image("", Picture.from_file(jpeg).decode())]
    assert len(units_of([Row(str(n), 0, {"image": each}) for n, each in enumerate(pictures)])) == 1


def test_stating_its_format_does_not_make_a_config_the_first_releases(lab):
    lab.file.write_text(lab.file.read_text() + "format: 1")
    assert not lab.config().data.legacy
