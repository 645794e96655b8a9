"""The stated epsilon is all that was ever spent on a row."""

import re
import shutil

import pytest
import torch
from consortium import MARKER, Consortium, combine, command, contributed, holds_marker
from PIL import Image
from surveys import reopen, save

import fedmm
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.noise import Noise
from fedmm.federation.privacy.settings import Privacy
from fedmm.sites.contributions import Contribution

pytestmark = pytest.mark.usefixtures("no_pages")
CLASSES = ["blue", "green", "red"]


@pytest.fixture
def sites(lab):
    return Consortium(lab, method="gaussian", privacy={})


@pytest.fixture
def rows(sites):
    return [row for row in reopen(sites.table("Alta")) if row["split"] == "train"]


def send(sites, rows, *words, name="file", status=0):
    """What was said, and the file's sums."""
    table, file = save(sites.folder / f"tables/{name}.csv", rows), sites.folder / f"{name}.fedmm"
    file.unlink(missing_ok=True)
    said = command("contribute", sites.plan, table, "--out", file, *words, status=status)
    return said, Contribution.read(file).sums if file.exists() else None


def cost(sums):
    return (1 / sums["noise_variance"] + 1 / sums["preview/noise_variance"]).item()


def test_the_same_rows_go_as_they_went_however_the_command_is_spelt(sites, rows, own_ledger):
    _, first = send(sites, rows)
    moved = [row | {"image": f"copy {n}.png"} for n, row in enumerate(rows)]
    for old, new in zip(rows, moved, strict=True):
        shutil.copy(sites.folder / "tables" / old["image"], sites.folder / "tables" / new["image"])
    edited = [rows[0] | {"label": "blue", "text": "corrected"}, *rows[2:]]
    for own, words in (
        (rows[::-1], [f"cache_dir={sites.folder / 'another cache'}"]),
        (moved, ["seed=1"]),
        (edited, []),
    ):
        said, again = send(sites, own, *words, name="renamed")
        torch.testing.assert_close(again, first, rtol=0, atol=0)
        assert "No row is new" in said
    _, turned = send(sites, rows, f"data.class_names={CLASSES[::-1]}")
    assert turned["image/sums"].equal(first["image/sums"].flip(0))
    (entry,) = own_ledger.glob("*.safetensors")
    assert entry.stat().st_mode & 0o077 == 0 and not holds_marker(own_ledger) and MARKER in rows[0]["text"]


def test_next_months_rows_alone_are_summed_with_noise_of_their_own(sites, rows, monkeypatch):
    _, first = send(sites, rows[:-3])
    monkeypatch.setattr(Noise, "added_to", lambda _, value, *rest: value)
    said, second = send(sites, rows)
    monkeypatch.setenv("FEDMM_HOME", str(sites.folder / "another site"))
    _, alone = send(sites, rows[-3:])
    torch.testing.assert_close({name: second[name] - first[name] for name in first}, alone, atol=1e-5, rtol=0)
    assert "Only 3 new row(s)" in said and alone["noise_variance"] == first["noise_variance"] > 0


def test_a_patients_later_rows_are_left_out_and_the_site_is_told(sites, rows):
    rows = [row | {"patient": n % 4} for n, row in enumerate(rows)]
    _, first = send(sites, rows[:-2], "data.columns.group=patient")
    said, second = send(sites, rows, "data.columns.group=patient")
    torch.testing.assert_close(second, first, rtol=0, atol=0)
    assert "2 row(s) are left out" in said


def test_another_plan_gets_only_what_a_larger_epsilon_leaves(sites, rows):
    _, first = send(sites, rows)
    other = f"encoders.image={sites.lab.tiny['clip']}"
    for words in ([other], ["privacy.epsilon=3"], ["data.class_names=[red,green]"]):
        said, nothing = send(sites, rows, *words, status=1)
        assert "Nothing was sent" in said and "raise privacy.epsilon" in said and nothing is None
    _, second = send(sites, rows, other, "privacy.epsilon=12")
    assert cost(first) + cost(second) == pytest.approx(Guarantee(Privacy(epsilon=12), 1).budget)


def test_a_site_is_told_that_noise_cannot_undo_an_exact_file(sites, rows):
    send(sites, rows[:4], "privacy.exact=true")
    assert "4 of these rows were once released without noise" in send(sites, rows)[0]


@pytest.mark.parametrize("words", [[], ["privacy.exact=true"]], ids=str)
def test_one_site_never_counts_twice(sites, rows, words):
    send(sites, rows[:-1], *words, name="old")
    send(sites, rows, *words, name="new")
    files = sites.folder / "old.fedmm", sites.folder / "new.fedmm"
    assert "from the same site" in combine(sites, *files, *words, status=1)


@pytest.mark.parametrize(
    "words", [[], ["privacy.exact=true", "method.calibration=sums"], ["data.label_separator=|"]], ids=str
)
def test_a_class_that_is_added_voids_no_file(sites, words):
    old, wider = (
        contributed(sites, *words, names=["Alta", "Bergen"]),
        f"data.class_names={['pink', *CLASSES]}",
    )
    combine(sites, *old, *words)
    send(
        sites, [{"text": f"a photo {n}", "label": "pink", "split": "train"} for n in range(6)], wider, *words
    )
    combine(sites, *old, sites.folder / "file.fedmm", wider, *words)
    assert fedmm.load(sites.folder / "combined").results["classes"] == ["pink", *CLASSES]
    carried = sites.outcome("combined")[0]
    combine(
        sites,
        *contributed(sites, wider, *words, names=["Alta", "Bergen"]),
        sites.folder / "file.fedmm",
        wider,
        *words,
    )
    torch.testing.assert_close(sites.outcome("combined")[0], carried)


def test_a_damaged_ledger_stops_the_site(sites, rows, own_ledger):
    send(sites, rows)
    (entry,) = own_ledger.glob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert "cannot tell what it has released" in send(sites, rows, status=1)[0]


def test_rows_are_known_again_after_their_pictures_were_saved_anew_or_lost(sites, rows):
    for row in rows:
        with Image.open(path := sites.folder / "tables" / row["image"]) as image:
            image.resize((96, 96), Image.BILINEAR).save(path)
    rows = [row | {"text": f"note {n}"} for n, row in enumerate(rows)]
    _, first = send(sites, [row | {"text": ""} for row in rows[:5]] + rows[5:])
    for row in rows:
        with Image.open(path := sites.folder / "tables" / row["image"]) as image:
            image.copy().save(path, "JPEG", quality=95)
    said, again = send(
        sites, [row | {"text": "new"} for row in rows[:5]] + [row | {"image": ""} for row in rows[5:]]
    )
    torch.testing.assert_close(again, first, rtol=0, atol=0)
    assert "No row is new" in said


def test_a_stock_phrase_stands_for_no_row(sites, rows):
    january = [*rows[:4], rows[4] | {"image": "", "text": "no finding"}]
    send(sites, january)
    said, _ = send(sites, january + [row | {"text": "no finding"} for row in rows[5:]])
    assert f"Only {len(rows) - 5} new row(s)" in said and "left out" not in said


def test_months_that_were_sent_apart_are_both_in_the_whole_tables_file(sites, rows):
    (_, january), (_, february) = (
        send(sites, rows[:6], name="january"),
        send(sites, rows[6:], name="february"),
    )
    words = [
        "contribute",
        sites.plan,
        sites.folder / "tables/february.csv",
        "--out",
        sites.folder / "january.fedmm",
    ]
    assert "give its whole table" in command(*words, status=1)
    torch.testing.assert_close(
        send(sites, rows)[1], {name: january[name] + february[name] for name in january}
    )
    files = sites.folder / "file.fedmm", sites.folder / "february.fedmm"
    assert "from the same site" in combine(sites, *files, status=1)


def test_one_key_serves_two_projects(sites, rows):
    sites.key_of("own")
    key = "--key", sites.folder / "own.key"
    _, first = send(sites, rows[:6], *key)
    _, second = send(sites, rows[6:], *key, f"encoders.image={sites.lab.tiny['clip']}")
    assert cost(first) == cost(second)


def patients(count, start=0):
    """Each has a history of its own, a stock note, and an age and a sex that others have too."""
    return [
        {
            "history": f"patient number {n} has a photo",
            "note": "red",
            "age": n * 7 % 20,
            "sex": "FM"[n % 2],
            "label": CLASSES[n % 3],
        }
        for n in range(start, start + count)
    ]


def reading(texts="null"):
    values = "data.field_values={age: {min: 0, max: 20}, sex: [F, M]}"
    return f"data.columns={{image: null, text: {texts}, fields: [age, sex]}}", values


def test_a_record_is_known_by_any_text_of_its_own_and_by_no_stock_note(sites):
    words, rows = reading("[note, history]"), patients(60)
    said, _ = send(sites, rows, *words)
    assert 5 < int(re.search(r"(\d+) row\(s\) are held out", said)[1]) < 20
    trained = [row | {"split": "train"} for row in rows]
    send(sites, trained, *words)
    corrected = [row | {"note": "blue", "age": 3} for row in trained]
    assert (
        "Only 9 new row(s)"
        in send(sites, corrected + [row | {"split": "train"} for row in patients(9, 60)], *words)[0]
    )


def test_rows_of_two_fields_are_known_only_in_their_own_table(sites):
    rows = [row | {"split": "train"} for row in patients(80)]
    send(sites, rows[:50], *reading())
    assert "Only 10 new row(s)" in send(sites, rows[:60], *reading())[0]
    others = [row | {"age": row["age"] // 2} for row in rows[:30]]
    assert "released before" not in send(sites, others, *reading(), name="others")[0]
