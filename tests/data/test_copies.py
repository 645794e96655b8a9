"""Copies stay on one side of a split and count once, but what is stock joins nothing."""

import json
import random

import numpy as np
import pytest
import torch
from consortium import Consortium, command
from PIL import Image
from stand_ins import sizes, splits_of
from surveys import draw, save, words_for

from fedmm.config.migration import former_defaults
from fedmm.data.copies import letters_of
from fedmm.data.leaks import warnings_about
from fedmm.data.rows import Row
from fedmm.data.units import units_with_copies, with_copies_marked, without_repeats
from fedmm.encoders.catalog import Encoders
from fedmm.sites.plan import Plan
from fedmm.sites.site import own_table, read_rows
from fedmm.utils.processes import Processes

pytestmark = pytest.mark.usefixtures("no_pages")
SPELLINGS = ("Case {}: an X-ray", "case {} an xray.", "  CASE {},\tan x ray!")


def resaved(folder, count=20):
    """Three rows a scene, each in another size and format."""
    records = []
    for n in range(count):
        blocks = np.random.default_rng(n).integers(0, 255, (8, 8, 3), "uint8")
        scene = Image.fromarray(blocks).resize((96, 96), Image.Resampling.BICUBIC)
        for kind, side in (("png", 96), ("jpg", 72), ("bmp", 120)):
            scene.resize((side, side)).save(folder / f"{n}.{kind}", quality=85)
            records.append({"image": f"{n}.{kind}", "label": ("red", "blue")[n % 2]})
    return records


def scenes(rows):
    return {row.id.split(".")[0] for row in rows}


def unit_sizes(*texts):
    return sorted(map(len, units_with_copies([Row(str(n), 0, own) for n, own in enumerate(texts)])))


def test_texts_are_equal_whatever_their_case_spacing_and_punctuation():
    assert len({letters_of(each.format(1)) for each in SPELLINGS}) == 1
    assert letters_of("胸部\uff0c正常。") == letters_of("胸部 正\u200b常")
    different = ["1.5 cm", "15 cm", "कील", "काल", "?", "!", "good 😀", "good 😡"]
    assert len({*map(letters_of, different)}) == len(different)


@pytest.mark.parametrize("kind", ["pictures", "texts"])
def test_copies_stay_on_one_side_and_a_split_that_parts_them_is_warned_of(tmp_path, kind):
    records = resaved(tmp_path)
    for n, record in enumerate(records if kind == "texts" else ()):
        record |= {"text": SPELLINGS[n % 3].format(n // 3)}
        draw(tmp_path / record["image"], seed=n)
    data = {"name": "table", "root": save(tmp_path / "rows.csv", records), "val_fraction": 0.25}
    splits, earlier = splits_of(**data), splits_of(**data, rules=1)
    assert sizes(splits) == (36, 12, 12) and warnings_about(splits) == []
    assert [len(scenes(rows)) for rows in (splits.train, splits.validation, splits.test)] == [12, 4, 4]
    parted = sum(scenes([row]) <= scenes(earlier.train) for row in earlier.test)
    assert f"{parted} test row(s) have the same {kind[:-1]}" in warnings_about(earlier)[0].text


@pytest.mark.parametrize("name", ["table", "folder", "domains", "hub"])
def test_a_stored_run_keeps_the_earlier_rules(name):
    assert former_defaults({"method.name": "linear", "data.name": name})["data.rules"] == 1


def test_a_stock_phrase_and_a_placeholder_join_nothing(tmp_path):
    records = [
        {
            "image": draw(tmp_path / f"{n}.png", seed=n * (n % 3 > 0)),
            "text": f"note {n}" if n % 4 else "No finding.",
            "label": "ab"[n % 2],
        }
        for n in range(60)
    ]
    splits = splits_of(name="table", root=save(tmp_path / "rows.csv", records))
    assert sizes(splits) == (48, 0, 12) and len(units_with_copies([*splits.train, *splits.test])) == 60


def test_a_picture_with_many_captions_is_no_placeholder(tmp_path):
    records = [
        {"image": draw(tmp_path / f"{n % 6}.png", seed=n % 6), "text": f"question {n}", "label": "ab"[n % 2]}
        for n in range(120)
    ]
    splits = splits_of(name="table", root=save(tmp_path / "rows.csv", records))
    assert (len(scenes(splits.train)), len(scenes(splits.test))) == (5, 1)


def test_a_cell_or_a_passage_joins_rows_but_one_caption_or_a_chain_of_phrases_does_not():
    passage = "a long report " * 12
    assert unit_sizes({"text": ("a", "b")}, {"text": ("b", "a")}, {"text": ("a", "c")}) == [1, 2]
    assert unit_sizes({"text": (passage, "a")}, {"note": (passage,), "text": ("b",)}) == [2]
    chained = ({"ward": (f"w{n // 4}",), "doctor": (f"d{(n + 2) // 4}",)} for n in range(80))
    assert unit_sizes(*chained) == [2] * 40


def test_only_a_copy_with_the_same_label_and_fields_is_a_repeat():
    cells = [(0, "a b", "1"), (0, "A, b", "1"), (1, "a b", "1"), (0, "a b", "2"), (0, "c", "1")]
    rows = [Row(str(n), label, {"text": (text,), "age": age}) for n, (label, text, age) in enumerate(cells)]
    marked = with_copies_marked(rows)
    assert [row.unit for row in marked] == ["0", "0", "0", "0", None]
    assert [row.id for row in without_repeats(marked)] == ["0", "2", "3", "4"]


def test_repeated_rows_leave_gaussian_as_it_was(lab):
    rng = random.Random(0)
    records = [
        {"image": draw(lab.folder / f"{n}.png", seed=n), "label": rng.choice("abc"), "split": split}
        for n, split in enumerate(["train"] * 24 + ["test"] * 12)
    ]
    models = []
    for copies in (1, 10):
        table = save(lab.folder / "rows.csv", records[:24] * copies + records[24:])
        words = words_for(table, "method=gaussian", "federation.clients=1")
        models.append(lab.train(*words, output=f"run{copies}").weights)
    torch.testing.assert_close(*models)


def test_a_site_scores_no_copy_of_a_training_row_and_trains_on_a_row_whatever_the_others(lab):
    sites = Consortium(lab, method="gaussian")
    records, plan = resaved(lab.folder, 40), Plan.read(str(sites.plan))
    records += [{"image": draw(lab.folder / f"x{n}.png", seed=n), "label": "red"} for n in range(20)]
    task = plan.task(Encoders(plan.config.encoders, None, Processes()))

    def read(own):
        return read_rows(plan, task, own_table(plan, save(lab.folder / "site.csv", own), []), "", True)

    fewer, data = read(records[::3]), read(records)
    assert data.test and not scenes(data.test) & scenes(data.train)
    assert len(data.train) + len(data.test) < len(records)
    kept = {row.id for row in (*fewer.train, *fewer.test)}
    assert {row.id for row in fewer.train} == {row.id for row in data.train} & kept

    table, file, run = (lab.folder / name for name in ("site.csv", "site.fedmm", "combined"))
    command("contribute", sites.plan, table, "--out", file)
    command("combine", sites.plan, file, "--out", run)
    for name, machine in (("here", {}), ("elsewhere", {"FEDMM_HOME": str(lab.folder / "another")})):
        command("evaluate", run, table, "--out", lab.folder / name, env=machine)
        scores = json.loads((lab.folder / name / "results.json").read_text())
        assert scores["metrics"]["rows"] == len(data.test)
