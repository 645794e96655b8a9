"""Users' tables, as they really save them."""

import csv
import io
import json

import numpy as np
import openpyxl
import pandas
import pytest
from gaps import gap_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedmm.assembly.dataset import load_data
from fedmm.config.files import load_config
from fedmm.data.images.checking import forget_looks
from fedmm.data.rows import Picture
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.reading import read_sheet
from fedmm.data.tables.writing import write_table
from fedmm.utils import limits
from fedmm.utils.errors import UserError

HEADER = ["image", "text", "label", "client", "split"]
ROWS = [
    ["pics/0.png", 'red, "round"; café', "None", "north", "train"],
    ["pics/1.png", "NA", "007", "north", "train"],
    ["", "two\nlines", "007", "south", "train"],
    ["pics/2.png", "", "None", "south", "train"],
    ["pics/3.png", "null", "None", "south", "test"],
    ["pics/4.png", "1.50", "007", "north", "test"],
]


def delimited(rows, separator=",", ending="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, **dialect).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for number, rows in enumerate(sheets):
        page = book.create_sheet(f"s{number}")
        for row in rows:
            page.append([cell or None for cell in row])
    book.save(content)
    return content.getvalue()


def changed(row, column, value, rows=ROWS):
    rows = [list(each) for each in rows]
    rows[row][HEADER.index(column)] = value
    return rows


@pytest.fixture
def load(tmp_path):
    (tmp_path / "pics").mkdir()
    for number in range(5):
        Image.new("RGB", (8, 8), (50 * number, 0, 0)).save(tmp_path / f"pics/{number}.png")

    def load(content=ROWS, *overrides, name="rows.csv"):
        content = delimited([HEADER, *content]) if isinstance(content, list) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_data(
            load_config(["data.name=table", f"data.root={tmp_path / name}", "partition=column", *overrides])
        )

    return load


def content_of(loaded):
    data = loaded.data
    return [
        (
            split,
            row.site,
            client,
            row.id,
            row.image and row.image.digest,
            row.texts,
            data.class_names[row.label],
            gap_of(row),
        )
        for split, client, row in data.located_rows()
    ]


def test_only_an_empty_cell_is_a_gap(load):
    data = load().data
    assert (data.class_names, data.sites) == (["007", "None"], ["north", "south"])
    assert [(row.texts, gap_of(row)) for row in data.train + data.test] == [
        (('red, "round"; café',), None),
        (("NA",), None),
        (("two\nlines",), "image"),
        ((), "text"),
        (("null",), None),
        (("1.50",), None),
    ]


CLEAN = delimited([HEADER, *ROWS])
TITLE = [["Survey of 2024, by site"], [], ["Exported", "today"]]
VARIANTS = {
    "bom.csv": "\ufeff" + CLEAN,
    "windows.CSV": CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "tabs.tsv": delimited([HEADER, *ROWS], "\t"),
    "pipes.txt": delimited([HEADER, *ROWS], "|", quoting=csv.QUOTE_ALL),
    "title.csv": delimited([*TITLE, HEADER, *ROWS], ";"),
    "empty-rows.csv": delimited([[], HEADER, [""] * 5, *ROWS[:3], [" "], *ROWS[3:], [], [""] * 5]),
    "headers.csv": delimited([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "blanks.csv": delimited([HEADER, *([f" {cell}\xa0" for cell in row] for row in ROWS)]),
    "decomposed.csv": CLEAN.replace("é", "e\u0301"),
    "pasted.csv": CLEAN.replace(" ", "\xa0"),
    "joined.csv": delimited([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "reordered.csv": delimited([["", *row[::-1], "note"] for row in [HEADER, *ROWS]]),
    "trailing.csv": delimited([HEADER, *([*row, ""] for row in ROWS)]),
    "backslashes.csv": CLEAN.replace("/", "\\"),
    "cases.csv": delimited(
        [HEADER, *changed(3, "label", "none", changed(4, "client", "South", changed(4, "split", "TEST")))]
    ),
    "book.xlsx": workbook([["Read me"]], [*TITLE, *(["", *row] for row in [HEADER, *ROWS])]),
    "lines.jsonl": "\n\n".join(
        json.dumps({k: v for k, v in zip(HEADER, row, strict=True) if v}) for row in ROWS
    ),
    "columns.parquet": pandas.DataFrame(ROWS, columns=HEADER).replace("", None).to_parquet(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_saved_another_way_reads_the_same(load, name):
    assert content_of(load(VARIANTS[name], name=name)) == content_of(load())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_then_read(load, encoding):
    with pytest.raises(UserError, match=f"set data.encoding.*{encoding}"):
        load(CLEAN.encode(encoding))
    assert content_of(load(CLEAN.encode(encoding), f"data.encoding={encoding}")) == content_of(load())


def test_excel_cells_read_as_they_are_shown(load, capsys):
    book, content = openpyxl.load_workbook(io.BytesIO(workbook([HEADER, *ROWS]))), io.BytesIO()
    page = book["s0"]
    page.merge_cells("D2:D3")
    page["C3"], page["C3"].number_format, page["F2"] = 7, "000", "#REF!"
    book.save(content)
    assert content_of(load(content.getvalue(), name="shown.xlsx")) == content_of(load())
    assert "An Excel error in row 2 (#REF!)" in capsys.readouterr().out


def test_whole_numbers_are_one_label_however_they_are_stored(load):
    frame = pandas.DataFrame(ROWS, columns=HEADER).assign(label=[1, 2, 2, None, 1, 2])
    assert load(frame.to_parquet(), name="numbers.parquet").data.class_names == ["1", "2"]


cells = st.text(st.sampled_from(list(',;|\t"\n aé0=-')), max_size=6) | st.sampled_from(["NA", "None", "007"])


@given(
    st.lists(st.tuples(cells, cells, cells), max_size=6),
    st.sampled_from(",;\t|"),
    st.integers(0, 3),
    st.booleans(),
)
def test_any_cells_come_back_as_written(tmp_path_factory, rows, separator, titles, windows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    text = delimited([*TITLE[:titles], ["image", "label", "x"], *rows], separator)
    path.write_bytes(
        text.replace("\n", "\r\n" if windows else "\n").encode("utf-8-sig" if windows else "utf-8")
    )
    lines = list(read_sheet(path, {"image", "label"}.issubset).lines(findings := Findings(path)))
    findings.settle()
    ending = "\r\n" if windows else "\n"
    assert [line.cells for line in lines] == [[cell.replace("\n", ending) for cell in row] for row in rows]


def test_all_problems_are_named_at_once_with_their_rows(load, tmp_path):
    (tmp_path / "pics/1.png").write_bytes((tmp_path / "pics/1.png").read_bytes()[:50])
    rows = changed(0, "text", "x" * (limits.TEXT_CHARACTERS + 1), changed(3, "image", "pics/9.png"))
    rows = changed(4, "split", "tset", changed(5, "client", "", rows))
    with pytest.raises(UserError) as caught:
        load(delimited([HEADER, *rows]) + 'pics/0.png,a, b,007,north,train\n,"a "b" c",007,north,train\n')
    for problem in (
        "over 100,000 characters in row 2.",
        "does not open as an image in row 3 (pics/1.png)",
        "does not exist in row 6 (pics/9.png)",
        "An unknown split in rows 7 (tset)",
        "No site in row 8.",
        "More cells than the header has in row 9.",
        "does not enclose its whole cell in row 10.",
    ):
        assert problem in str(caught.value)


def test_a_bad_path_is_a_gap_only_when_asked(load, capsys):
    data = load(changed(0, "image", "lost.png"), "data.bad_images=gap").data
    assert data.train[0].gaps() == ["image"]
    assert "does not exist in row 2 (lost.png). That is taken as a gap" in capsys.readouterr().out


def test_rows_that_cannot_be_used_and_merged_spellings_are_reported(load, capsys):
    rows = [*ROWS, ["pics/0.png", "a", " ", "north", "train"], ["", "", "007", "north", "train"]]
    rows = changed(0, "label", "no ne", rows)
    data, told = load(rows).data, capsys.readouterr().out
    assert (len(data.train), data.class_names) == (4, ["007", "None"])
    for notice in ("No label in row 9", "Neither a picture nor a text in row 10", "2 ('no ne' with 'None')"):
        assert notice in told
    assert len(load(rows, "data.exact_names=true").data.class_names) == 3


@pytest.mark.parametrize(
    ("content", "name", "overrides", "message"),
    [
        (
            CLEAN.replace("image", "photo"),
            "a.csv",
            [],
            "no column 'image'. Set data.columns.image=photo",
        ),
        (CLEAN, "a.csv", ["data.columns.text=txt"], "no column 'txt'.*Did you mean 'text'"),
        (CLEAN.replace("client", "site"), "a.csv", [], "no column 'client'. Set data.columns.client"),
        (CLEAN.replace("split", "Text"), "a.csv", [], "2 columns named 'text'"),
        (CLEAN.replace("007", "None"), "a.csv", [], "only the class 'None'"),
        ("image,label,client", "a.csv", [], "a header but no rows"),
        (CLEAN + "pics/0.png,007,north,train", "a.csv", [], "Fewer cells than the header has in row 9"),
        (CLEAN + "pics/0.png,a, b,007,north,", "a.csv", [], "More cells than the header has in row 9"),
        (
            CLEAN + 'pics/0.png,"a,7,n,train\npics/1.png,5",7,n,train',
            "a.csv",
            [],
            "runs on into the next rows",
        ),
        (CLEAN, "a.xlsx", [], "not a workbook"),
        (CLEAN, "a.xls", [], "Save .* as .csv"),
        (CLEAN, "a.parquet", [], "not Parquet"),
        (CLEAN, "a.jsonl", [], "Not a JSON object in rows 1, 2"),
        (workbook([HEADER, *ROWS], [HEADER]), "a.xlsx", [], "several sheets: s0, s1. Set data.sheet"),
        (CLEAN, "a.csv", ["data.encoding=windows"], "not an encoding"),
        (CLEAN, "a.csv", ["federation.clients=1000001"], "less than or equal to 1000000"),
    ],
    ids=lambda value: "" if len(value) > 60 else None,
)
def test_a_table_that_cannot_be_read_names_the_cause(load, content, name, overrides, message):
    with pytest.raises(UserError, match=message):
        load(content, *overrides, name=name)


def test_limits_on_classes_pixels_and_configs(load, monkeypatch, tmp_path):
    (tmp_path / "large.yaml").write_text("# " + "x" * limits.CONFIG_BYTES)
    with pytest.raises(UserError, match="over 1,000,000 bytes"):
        load_config([str(tmp_path / "large.yaml")])
    for limit, value, message in (
        ("CLASSES", 1, "2 classes, and the limit is 1"),
        ("PIXELS", 63, "than 63 pixels"),
    ):
        with monkeypatch.context() as patch, pytest.raises(UserError, match=message):
            patch.setattr(limits, limit, value)
            forget_looks()
            load()
    with pytest.raises(UserError, match="200 times as long"):
        Picture.from_image("thread", Image.new("L", (1, 201))).decode()


def test_without_a_split_column_each_class_gives_its_share_and_real_gaps_stay(load):
    rows = [
        [f"pics/{n % 5}.png", "" if n % 4 == 0 else f"t{n}", "ab"[n < 10], f"s{n % 3}"] for n in range(30)
    ]
    content = delimited([["Photo", "text", "label", "client"], *rows])
    loaded = load(content, "data.columns.image=photo", "missing={ratio: 0.5, image_share: 1}")
    assert sorted(row.label for row in loaded.data.test) == [0] * 4 + [1] * 2
    real = sum(row.gaps() == ["text"] for row in loaded.splits.train)
    gaps = [gap_of(row) for row in loaded.data.train]
    assert (gaps.count("text"), gaps.count("image")) == (real, (24 - real) // 2)
    assert [{row.site for row in rows} for rows in loaded.data.clients] == [{"s0"}, {"s1"}, {"s2"}]


def test_a_table_with_no_text_column_has_no_text_gaps_and_no_demo_settings(load):
    loaded = load([row for row in ROWS if row[0]], "data.columns.text=null")
    assert not loaded.splits.has_text
    assert {gap_of(row) for row in loaded.data.train} == {None}


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return np.asarray(Picture("", content.getvalue).decode())


def test_pictures_load_as_a_viewer_shows_them():
    def colour(image, kind="PNG", **options):
        return pytest.approx(saved(image, kind, **options)[0, 0].tolist(), abs=2)

    assert colour(Image.new("L", (4, 4), 90)) == [90] * 3
    assert colour(Image.new("CMYK", (4, 4), (255, 0, 255, 0)), "JPEG") == [0, 255, 0]
    assert colour(Image.new("RGBA", (4, 4), (0, 0, 0, 0))) == [255] * 3
    assert colour(Image.new("RGBA", (4, 4), (255, 0, 0, 128))) == [255, 127, 127]
    assert colour(Image.new("P", (4, 4)), transparency=0) == [255] * 3
    for kind in ("PNG", "TIFF"):
        assert colour(Image.fromarray(np.full((4, 4), 16448, "uint16")), kind) == [64] * 3
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    turned = saved(Image.fromarray(np.array([[255, 0, 0]], "uint8")), "PNG", exif=exif)
    assert turned[:, :, 0].tolist() == [[255], [0], [0]]


DANGEROUS = ["=1+1", "@SUM(A1)", " -2+3", "\t+cmd", "a;=1"]


def test_written_text_cannot_become_a_formula(tmp_path):
    table = [["=text", "number"], *([text, -0.5] for text in [*DANGEROUS, "-7"])]
    write_table(tmp_path / "out.csv", table)
    write_table(tmp_path / "out.xlsx", table)
    written = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    expected = [*(f"'{text}" for text in DANGEROUS[:4]), "a;=1", "-7"]
    assert written == ['"\'=text","number"', *(f'"{text}",-0.5' for text in expected)]
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [(row[0], "s") for row in table]
