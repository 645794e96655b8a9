"""`predict` returns every row and cell as it came, and takes only what it can read."""

import math
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import Lab, predict_table
from openpyxl.comments import Comment
from pyarrow import parquet
from surveys import KINDS, reopen, save, survey, words_for

import fedmm
from fedmm.commands import predict as prediction
from fedmm.data.tables.writing import write_table
from fedmm.encoders import cache
from fedmm.testing.lab import without_pages
from fedmm.utils.errors import UserError


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    lab = Lab(tiny, tmp_path_factory.mktemp("trained"))
    records = [each | {"client": "AB"[n % 2]} for n, each in enumerate(survey(lab.folder))]
    words = words_for(save(lab.folder / "rows.csv", records), "partition=column", "aggregator=local")
    with without_pages():
        return lab.train(*words, "method=toys:Linear").folder


def predicted(run, source, kind):
    (out := source.with_name(f"out.{kind}")).unlink(missing_ok=True)
    predict_table(run, source, out, client="A")
    return reopen(out)


TEXTS = st.text(st.sampled_from(list(",;|\t\"\n 'aé中0")), min_size=1, max_size=6) | st.sampled_from(
    ["NA", "007"]
)
NUMBERS = st.integers(-(10**14), 10**14)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(TEXTS | st.none(), TEXTS | st.none(), NUMBERS | st.none()), max_size=5),
    st.sampled_from(KINDS),
    st.sampled_from(KINDS),
)
def test_any_rows_come_back_unchanged_from_any_format_to_any(run, cells, read, written):
    records = [dict(zip(("text", " Note ", "n"), row, strict=True)) for row in [*cells, ("red", "x", 1)]]
    rows = predicted(run, save(run.parent / f"any.{read}", records), written)
    is_text = "sv" in read or "sv" in written

    def seen(value):
        return str("" if value is None else value) if is_text else value

    assert [[seen(row[key]) for key in records[0]] for row in rows] == [
        [*map(seen, each.values())] for each in records
    ]
    assert [bool(row["prediction"]) for row in rows] == [
        bool((each["text"] or "").strip()) for each in records
    ]


TYPED = {
    "id": 1234567890123456789,
    "price": Decimal("1.10"),
    "third": 0.1 + 0.2,
    "huge": math.inf,
    "day": datetime(2024, 5, 1, 12),
    "zoned": datetime(2024, 5, 1, tzinfo=UTC),
    "tags": ["a", "b"],
    "sum": "=1+1",
    "bell": "a\x07",
}


@pytest.mark.parametrize(
    ("kind", "changed", "notices"),
    [
        ("parquet", {}, []),
        (
            "xlsx",
            {"id": "1234567890123456789", "price": 1.1, "huge": "inf", "tags": '["a", "b"]', "bell": "a "}
            | {"zoned": "2024-05-01 00:00:00+00:00"},
            ["Excel would round", "with a zone", "A list", "A control character"],
        ),
        (
            "jsonl",
            {
                "price": "1.10",
                "huge": "inf",
                "day": "2024-05-01 12:00:00",
                "zoned": "2024-05-01 00:00:00+00:00",
            },
            ["A date, a decimal or an infinity"],
        ),
        (
            "csv",
            {key: str(value) for key, value in TYPED.items()} | {"tags": '["a", "b"]', "sum": "'=1+1"},
            ["A list", "run as a formula"],
        ),
    ],
)
def test_a_cell_that_a_format_cannot_hold_is_told_of(run, capsys, kind, changed, notices):
    source = save(run.parent / "typed.parquet", [{"text": "red", **TYPED}])
    (row,) = predicted(run, source, kind)
    told = [line for line in capsys.readouterr().out.splitlines() if line.startswith("out.")]
    assert {key: row[key] for key in TYPED} == TYPED | changed
    assert len(told) == len(notices) and all(notice in "".join(told) for notice in notices)
    if kind == "parquet":
        assert parquet.read_schema(run.parent / "out.parquet").types[:-2] == parquet.read_schema(source).types


def test_json_that_fits_no_arrow_type_becomes_text(run, capsys):
    records = [
        {"text": "red \ud83d", "id": 10**24, "about": {"a": 1}, "size": 1, "ID": True},
        {"text": "red", "id": 2, "about": {"a": "x"}, "size": 1.5, "ID": None},
    ]
    source = save(run.parent / "odd.jsonl", records)
    assert [{key: row[key] for key in records[0]} for row in predicted(run, source, "jsonl")] == records
    first, second = predicted(run, source, "parquet")
    assert [*first.values()][:5] == ["red \ufffd", str(10**24), '{"a": 1}', 1, True] and second["id"] == "2"
    assert "fits no one type with the rest of 'id'" in capsys.readouterr().out


def test_a_table_of_one_column_keeps_its_empty_rows(run):
    (source := run.parent / "one.csv").write_text("text\nred\n\nblue\n\n")
    assert [row["text"] for row in predicted(run, source, "csv")] == ["red", "", "blue"]


def test_chunks_and_clients_change_no_answer_and_open_no_foreign_shard(run, monkeypatch):
    source, out = run.parent / "rows.csv", run.parent / "chunks.jsonl"
    loaded = fedmm.load(run)
    singly = [
        loaded.predict(run.parent / row["image"], row["text"], client=row["client"]) for row in reopen(source)
    ]
    loaded.predict(text="in a shard of its own", client="A")
    opened, read = [], cache.read_tensors

    def watched(*arguments):
        opened.append(found := read(*arguments))
        return found

    monkeypatch.setattr(prediction, "CHUNK_ROWS", 5)
    monkeypatch.setattr(cache, "read_tensors", watched)
    predict_table(run, source, out)
    assert [(row["prediction"], row["probability"]) for row in reopen(out)] == [
        (each.label, pytest.approx(each.probability, abs=1e-5)) for each in singly
    ]
    assert opened and all(len(record["keys"]) > 1 for _, record in opened)


@pytest.mark.parametrize(
    ("edit", "lost"),
    [
        (lambda book: book.create_sheet("mine").append(["notes"]), "several sheets"),
        (lambda book: setattr(book.active["A2"], "comment", Comment("check", "me")), "comments"),
        (lambda book: book.active.cell(2, 9, "check"), "cells beside its columns"),
        (lambda book: book.active.cell(30, 1, "=1+1"), "formulas"),
        (lambda book: (book.active.insert_rows(1), book.active.cell(1, 1, "May")), "rows above its header"),
    ],
)
def test_predictions_that_someone_has_added_to_are_not_replaced(run, tmp_path, edit, lost):
    source, out = run.parent / "rows.csv", tmp_path / "out.xlsx"
    for _ in range(2):
        predict_table(run, source, out)
    edit(book := openpyxl.load_workbook(out))
    book.save(out)
    before = out.read_bytes()
    with pytest.raises(UserError, match=f"has {lost}"):
        predict_table(run, source, out)
    assert out.read_bytes() == before


def test_one_prediction_takes_one_value_for_each_argument(run):
    loaded, picture = fedmm.load(run), run.parent / "0.png"
    alone = loaded.predict(picture, client="A")
    for missing in (pandas.NA, pandas.NaT, np.float32("nan"), " "):
        assert loaded.predict(picture, missing, client="A") == alone
    assert loaded.predict(picture, "<NA>", client="A") != alone
    for given_, message in (
        ({"text": ["red", "blue"]}, "A list in place of a text"),
        ({"text": pandas.Series(["red"])}, "A list in place of a text"),
        ({"text": b"red"}, "bytes in place of a text"),
        ({"image": np.zeros((8, 8, 3), "uint8")}, "of the type ndarray"),
        ({"image": picture.read_bytes()}, "of the type bytes"),
        ({"image": "https://example.org/0.png"}, "is a URL"),
    ):
        with pytest.raises(UserError, match=message):
            loaded.predict(**given_, client="A")


def test_headings_that_repeat_or_are_empty_lose_no_column(tmp_path):
    write_table(tmp_path / "out.jsonl", [["a", "a", None, "a_2"], [1, 2, 3, 4]])
    assert reopen(tmp_path / "out.jsonl") == [{"a": 1, "a_2_2": 2, "_3": 3, "a_2": 4}]


def test_a_corrected_prediction_is_not_replaced(run, tmp_path):
    predict_table(run, run.parent / "rows.csv", out := tmp_path / "out.csv")
    out.write_bytes(corrected := out.read_bytes().replace(b"a photo 0", b"my note"))
    with pytest.raises(UserError, match="changes since it was written"):
        predict_table(run, run.parent / "rows.csv", out)
    assert out.read_bytes() == corrected


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_row_that_looks_like_a_header_is_a_row(run, kind):
    records = [{"text": text} for text in ("red", "Text", "logo;text;blue", "a;b;c")]
    rows = predicted(run, save(run.parent / f"alike.{kind}", records), "jsonl")
    assert [{"text": row["text"]} for row in rows] == records
