import pandas
import pytest
from PIL import Image

from fedmm.assembly.dataset import load_data
from fedmm.data.tables.pairs import read_probe
from fedmm.utils.errors import UserError

CLEAN = 'image,text\na.png,"red, round"\nb.png,NA\nc.png,007\n'


@pytest.fixture
def table(tmp_path):
    for name, colour in zip("abc", ("red", "green", "blue"), strict=True):
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{name}.png")

    def table(content, name="probe.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return table


def content_of(path):
    return [(row.picture.decode().getpixel((0, 0)), *row.texts) for row in read_probe(path)]


EXPECTED = [((255, 0, 0), "red, round"), ((0, 128, 0), "NA"), ((0, 0, 255), "007")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff Text ;IMAGE\r\nred, round;a.png\r\n;\r\n\r\nNA; b.png\r\n007;c.png\r\n",
        "id\timage\ttext\n1\ta.png\tred, round\n2\tb.png\tNA\n3\tc.png\t007",
    ],
)
def test_a_table_as_people_save_it(table, content):
    assert content_of(table(content)) == EXPECTED


def test_parquet(table, tmp_path):
    pandas.read_csv(table(CLEAN), dtype=str, keep_default_na=False).to_parquet(tmp_path / "probe.parquet")
    assert content_of(tmp_path / "probe.parquet") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("photo,text\na.png,red", "no header with the columns"),
        ("image,text\na.png,red, round\n", "More cells than the header has in row 2"),
        ("image,text\na.png,red\nz.png,blue", r"does not exist in row 3 \(z.png"),
        ("image,text\na.png, ", "A gap in row 2"),
        ("image,text\na.png,caf\xe9".encode("cp1252"), "UTF-8"),
        ("", "It has: nothing"),
    ],
)
def test_a_bad_table_names_the_cause(table, content, message):
    with pytest.raises(UserError, match=message):
        read_probe(table(content))


def test_cka_trains_on_a_public_table_and_refuses_a_clients_picture(lab, table, no_pages):
    settings = [f"aggregator={{name: cka, probe: {table(CLEAN)}}}"]
    assert lab.train(*settings).results["probe"] == {"rows": 3, "with_image": 3}
    table(load_data(lab.config()).data.train[0].picture.read(), "b.png")
    with pytest.raises(UserError, match=r"must be public.*b\.png"):
        lab.train(*settings, output="leaky")
