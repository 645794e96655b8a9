"""A cell means the same in every format, and in a hub dataset."""

import os
import unicodedata
from datetime import date

import datasets
import openpyxl
import pytest
from gaps import gap_of
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins import splits_of
from surveys import KINDS, draw, save, survey

from fedmm.utils.errors import UserError


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


def rows_in(root, **data):
    splits = splits_of(**{"name": "table", "root": str(root)} | data)
    rows = [(row, part) for part in ("train", "test") for row in getattr(splits, part)]
    return [(row.texts, splits.class_names[row.label], row.site, part, gap_of(row)) for row, part in rows]


TEXTS = st.text(st.sampled_from(list(",;|\t\"\n 'aé中0=-")), max_size=6) | st.sampled_from(
    ["NA", "null", "007"]
)
NAMES = st.sampled_from(
    [["None", "NA", "null"], ["007", "7", "07"], [1, 2, 10], [1.0, 2.0, 2.5], ["a,b", 'c"', "é"]]
)


@settings(max_examples=25)
@given(st.lists(TEXTS | st.none(), min_size=6, max_size=6), NAMES, NAMES)
def test_a_table_gives_the_same_rows_in_every_format(tmp_path_factory, texts, labels, sites):
    folder = tmp_path_factory.getbasetemp() / "formats"
    records = [
        {
            **record,
            "text": text,
            "label": labels[n % 3],
            "client": sites[n // 2],
            "split": ("train", "test")[n > 3],
        }
        for n, (record, text) in enumerate(zip(survey(folder, 6), texts, strict=True))
    ]

    def name(value):
        return f"{value:g}" if isinstance(value, float) else str(value)

    expected = [
        (
            (text,) * bool(text),
            name(each["label"]),
            name(each["client"]),
            each["split"],
            None if text else "text",
        )
        for each in records
        for text in [(each["text"] or "").strip()]
    ]
    for kind in KINDS:
        assert rows_in(save(folder / f"rows.{kind}", records)) == expected, kind


@pytest.mark.parametrize(
    ("spellings", "name"),
    [
        (["1.0", "1.0", "1"], "1"),
        (["Bergen", "Bergen", "Bergen."], "Bergen"),
        (["Bergen", "Bergen", unicodedata.normalize("NFC", "\uff22ergen")], "Bergen"),
        (["Bergen", "Bergen", "Ber\u200bgen"], "Bergen"),
        (["Tromsé", "Tromsé", unicodedata.normalize("NFD", "Tromsé")], "Tromsé"),
        (["2024-05-01 00:00:00", "2024-05-01 00:00:00", "2024-05-01"], "2024-05-01"),
    ],
)
def test_two_spellings_are_one_class_and_one_site(tmp_path, capsys, spellings, name):
    values = [*spellings, "007", "7", "1.000"] * 2
    records = [
        each | {"label": own, "client": own} for each, own in zip(survey(tmp_path, 12), values, strict=True)
    ]
    rows = rows_in(table := save(tmp_path / "rows.csv", records))
    assert {row[1] for row in rows} == {row[2] for row in rows} == {name, "007", "7", "1.000"}
    told = capsys.readouterr().out
    assert "spelling of a label is merged" in told and "spelling of a site is merged" in told
    assert len({row[1] for row in rows_in(table, exact_names=True)}) == 5


def test_a_day_is_one_site_as_a_date_and_as_text(tmp_path):
    records = [each | {"client": date(2024, 5, 1)} for each in survey(tmp_path)]
    for kind in ("csv", "xlsx", "parquet"):
        assert {row[2] for row in rows_in(save(tmp_path / f"rows.{kind}", records))} == {"2024-05-01"}


@pytest.mark.parametrize("labels", [["None", "mild", "NA"], ["01", "1", "02"]])
@pytest.mark.parametrize("file", ["metadata.csv", "train.csv"])
def test_a_hub_datasets_csv_reads_as_a_table_does(tmp_path, labels, file):
    heading, folder = ("file_name", "rows") if file == "metadata.csv" else ("image", "pictures")
    records = [
        {heading: each["image"] if folder == "rows" else str(tmp_path / folder / each["image"])}
        | {"label": labels[n % 3], "text": ("null", "1.50")[n % 2]}
        for n, each in enumerate(survey(tmp_path / folder))
    ]
    (tmp_path / "rows").mkdir(exist_ok=True)
    table = save(tmp_path / "rows" / file, records)
    hub = rows_in(table.parent, name="hub", columns={"text": "text"})
    assert sorted(row[:2] for row in hub) == sorted(((each["text"],), each["label"]) for each in records)
    assert sorted(row[:2] for row in hub) == sorted(
        row[:2] for row in rows_in(table, columns={"image": heading})
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": {"en": "red"}}, "An object or bytes in place of a text in row"),
        ({"text": [["red"]]}, "A list in place of a text"),
        ({"label": {"red": True}}, "in place of a label"),
        ({"image": [["0.png", "1.png"]]}, "A list in place of a picture"),
        ({"image": "0.png, 1.png"}, "Join a cell's pictures with a semicolon"),
        ({"image": "https://example.org/0.png"}, "is a URL"),
        ({"image": "C:\\pictures\\0.png"}, "Windows drive"),
        ({"image": "0.PNG"}, "another letter case"),
        ({"image": "."}, "is a folder"),
        ({"image": "a\0b.png"}, "does not exist|is a folder"),
    ],
)
def test_a_cell_that_is_not_one_value_or_one_file_is_refused_by_its_cause(tmp_path, change, message):
    first, *rest = survey(tmp_path)
    with pytest.raises(UserError, match=message):
        rows_in(save(tmp_path / "rows.jsonl", [first | change, *rest]))


def test_an_object_is_no_text_in_a_hub_dataset_either(tmp_path):
    records = [each | {"text": {"en": "red"}} for each in survey(tmp_path)]
    datasets.Dataset.from_list(records).save_to_disk(tmp_path)
    with pytest.raises(UserError, match="in place of a text in rows train/0"):
        rows_in(tmp_path, name="hub", columns={"text": "text"})


def test_a_decomposed_file_name_and_half_an_emoji_are_read(tmp_path):
    first, *rest = survey(tmp_path)
    draw(tmp_path / unicodedata.normalize("NFD", "été/é.png"), seed=99)
    rows = rows_in(
        save(tmp_path / "rows.jsonl", [first | {"image": "été/é.png", "text": "red \ud83d"}, *rest])
    )
    assert [row[4] for row in rows if row[0] == ("red \ufffd",)] == [None]


def test_joined_files_and_texts_of_two_lines_read_as_the_clean_table(tmp_path):
    records = survey(tmp_path)
    records[0]["text"], records[1]["text"] = "From photo.jpg, by me\r\nA bird", "A bird\nphoto.jpg, by me"
    clean = rows_in(save(tmp_path / "rows.jsonl", records))
    for kind in ("csv", "jsonl"):
        halves = [save(tmp_path / f"half.{kind}", half).read_bytes() for half in (records[:9], records[9:])]
        (joined := tmp_path / f"joined.{kind}").write_bytes(
            b"".join(b"\xef\xbb\xbf" + each for each in halves)
        )
        assert rows_in(joined) == clean
    (tmp_path / "swapped.csv").write_text("text,label\nred,a\nlabel,text\nb,blue\n")
    with pytest.raises(UserError, match="A second header in another order in row 3"):
        rows_in(tmp_path / "swapped.csv")


def test_a_formatted_last_row_adds_nothing_and_an_unsaved_formula_is_named(tmp_path, capsys):
    clean = rows_in(path := save(tmp_path / "rows.xlsx", survey(tmp_path)))
    book = openpyxl.load_workbook(path)
    book.active["XFD1048576"].number_format = "0.0"  # making a cell for each place would take terabytes
    book.active["D2"] = "=1+1"
    book.save(path)
    assert rows_in(path) == clean
    assert "A formula with no saved value in row 2" in capsys.readouterr().out


def test_a_file_name_that_is_not_utf8_is_named(tmp_path):
    for number in range(4):
        draw(tmp_path / "ab"[number % 2] / f"{number}.png", seed=number)
    try:
        draw(tmp_path / "a" / os.fsdecode(b"caf\xe9.png"))
    except OSError:
        pytest.skip("this file system takes no such name")
    with pytest.raises(UserError, match=r"a/caf.\.png is not UTF-8"):
        splits_of(name="folder", root=tmp_path)


def test_classes_are_chosen_declared_and_renamed_by_numbers_too(tmp_path):
    records = [each | {"label": n % 3} for n, each in enumerate(survey(tmp_path))]
    data = {"name": "table", "root": save(tmp_path / "rows.csv", records)}
    assert splits_of(**data, only=[0, 2.0]).class_names == ["0", "2"]
    declared = splits_of(**data, class_names=[2, 1, 0, "unseen"])
    assert declared.class_names == ["2", "1", "0", "unseen"]
    assert all(
        declared.class_names[row.label] == str(int(row.id.split(".")[0]) % 3) for row in declared.train
    )
    renamed = splits_of(**data, class_names={0: "cat", 1: "dog", 2: "cat"})
    assert (renamed.class_names, sum(row.label for row in renamed.train + renamed.test)) == (
        ["cat", "dog"],
        6,
    )
    with pytest.raises(UserError, match=r"labels that data\.class_names lacks: '2'"):
        splits_of(**data, class_names=[0, 1])
