"""Several labels a row, in the ways that people write them."""

import re
import shlex

import datasets
import pytest
from stand_ins import splits_of
from surveys import KINDS, save, survey

from fedmm.config.files import read_overrides
from fedmm.data.tables.advice import setting
from fedmm.data.tables.lists import as_list
from fedmm.data.tables.misread_labels import refuse_joined
from fedmm.utils.errors import UserError

SETS = [["red"], ["blue", "red"], [], ["blue"], ["blue", "green", "red"]] * 2


def table_of(folder, cells, kind="csv"):
    """`cells` are each row's label columns."""
    return save(folder / f"rows.{kind}", [{"text": f"row {n}"} | own for n, own in enumerate(cells)])


def labels_in(table, **data):
    splits = splits_of(**{"name": "table", "root": table} | data)
    rows = sorted(splits.train + splits.test, key=lambda row: int(row.texts[0].split()[-1]))
    return [sorted(splits.class_names[label] for label in row.all_labels) for row in rows]


def advised(table, key, **data):
    """The data settings that a refusal gives for `key`, read as a shell and the command line would."""
    with pytest.raises(UserError) as refusal:
        labels_in(table, **data)
    word = re.search(rf"set ('{key}=[^']*'|{key}=\S+)\.", str(refusal.value))[1]
    return read_overrides(shlex.split(word))["data"]


@pytest.mark.parametrize(
    ("kind", "yes", "no"),
    [*zip(KINDS, ("1.0", "Yes", True, 1, 1.0), ("", "no", False, -1, None), strict=True), ("csv", "x", "NA")],
)
def test_a_column_for_each_label(tmp_path, kind, yes, no):
    cells = [{name: yes if name in own else no for name in ("red", "green", "blue")} for own in SETS]
    table = table_of(tmp_path, cells, kind)
    assert labels_in(table, **advised(table, "data.columns.label")) == SETS


def test_a_flag_that_is_neither_is_named_and_a_label_is_no_input(tmp_path):
    table = table_of(tmp_path, [{"red": 1, "blue": 0}, {"red": 0, "blue": 2}])
    with pytest.raises(UserError, match=r"neither yes nor no in row 3 \(blue: 2\)"):
        labels_in(table, columns={"label": ["red", "blue"]})
    with pytest.raises(UserError, match="'red' is named twice"):
        labels_in(table, columns={"label": ["red", "blue"], "fields": ["red"]})


def test_blank_and_unsure_flags_are_asked_about_and_read_either_way(tmp_path, capsys):
    table = table_of(tmp_path, [{"rust": cell} for cell in ["1.0", "", "0.0", "-1.0"] * 4])
    as_flags = labels_in(table, **advised(table, "data.columns.label", columns={"label": "rust"}))
    assert as_flags == [["rust"], ["not rust"], ["not rust"], ["not rust"]] * 4
    assert "4 blank flag(s) and 4 of -1 count as 0" in capsys.readouterr().out
    declared = advised(table, "data.class_names", columns={"label": "rust"})
    assert labels_in(table, columns={"label": "rust"}, **declared) == [["1"], ["0"], ["-1"]] * 4


@pytest.mark.parametrize(
    ("heading", "cells"), [("mood", ["1", "0", "-1"]), ("label", ["1", "0", ""]), ("icu", ["Y", "N", ""])]
)
def test_ordinary_classes_are_not_taken_for_flags(tmp_path, heading, cells):
    table = table_of(tmp_path, [{heading: cell} for cell in cells * 4])
    assert labels_in(table, columns={"label": heading}) == [[cell] for cell in cells * 4 if cell]


@pytest.mark.parametrize(
    "written",
    [
        str,
        lambda own: str(tuple(own)),
        lambda own: str(own).replace(",", ""),
        lambda own: str(own).replace("'", ""),
    ],
)
def test_lists_written_as_text(tmp_path, written):
    table = table_of(tmp_path, [{"label": written(own)} for own in SETS])
    assert labels_in(table) == labels_in(table, label_separator=",") == SETS
    assert labels_in(table, rules=1) == [[written(own)] for own in SETS]


def test_only_what_is_surely_a_list_is_one():
    assert as_list(str(["it's", 'a "b", c', "two\nlines"])) == ["it's", 'a "b", c', "two\nlines"]
    for cell in ("[removed]", "[1]", "('quoted')", "['a'] and ['b']", "{'en': 'red'}", "['open]", "[" * 9999):
        assert as_list(cell) == cell


def test_texts_and_pictures_are_listed_as_text_too(tmp_path):
    records = survey(tmp_path, 9)
    records[0] |= {"image": "['0.png', '1.png']", "text": "['one', 'two']"}
    splits = splits_of(name="table", root=save(tmp_path / "rows.csv", records))
    assert [len(row.pictures) for row in splits.train + splits.test if row.texts == ("one", "two")] == [2]


@pytest.mark.parametrize("separator", ["|", ";", ", ", "/", " ", " and ", "\n"])
def test_joined_labels_are_refused_with_the_setting_that_reads_them(tmp_path, separator):
    sets = [own for own in SETS if own]
    table = table_of(tmp_path, [{"label": separator.join(own)} for own in sets])
    assert labels_in(table, **advised(table, "data.label_separator")) == sets
    whole = [[separator.join(own)] for own in sets]
    assert labels_in(table, exact_names=True) == labels_in(table, rules=1) == whole


@pytest.mark.parametrize(
    "names",
    [
        ["shirts, men", "shirts, women", "shoes, men", "shoes, women"],
        ["good", "very good", "bad", "very bad", "neutral"],
        ["C", "C++", "A+", "N/A", "hot dog", "dog", "rock and roll", "rock"],
        ["(0, 10]", "(10, 20]", "(20, 30]"],
    ],
)
def test_names_of_several_words_are_one_label(names):
    refuse_joined("rows.csv", names, ())


def test_a_hub_dataset_has_a_column_for_each_label_too(tmp_path):
    records = [
        each | {name: name in own for name in ("red", "green", "blue")}
        for each, own in zip(survey(tmp_path, 10), SETS, strict=True)
    ]
    datasets.Dataset.from_list(records).save_to_disk(tmp_path)
    columns = {"text": "text", "label": ["red", "green", "blue"]}
    assert labels_in(str(tmp_path), name="hub", columns=columns) == SETS


def test_advice_can_be_pasted_whatever_the_headings():
    names = ["No Finding", "yes", "a, b", "it's", "007", "1.0", "#", "größe [cm]", "12"]
    read = read_overrides(shlex.split(setting("key", names)))["key"]
    assert [*map(str, read)] == names
    assert [read_overrides(shlex.split(setting("key", name)))["key"] for name in names] == names
