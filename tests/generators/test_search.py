"""`search`, on a paired model that knows colours."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from colour_towers import HUES, paint, palette, words_with
from consortium import command
from lab import SavedRun, fills_of
from PIL import Image, ImageOps
from surveys import save

import fedmm
from fedmm.encoders.clip.paired import PairedImages
from fedmm.utils.errors import UserError

COPIES = {
    "same.png": lambda image: image,
    "small.jpg": lambda image: image.resize((40, 40)),
    "mirrored.png": ImageOps.mirror,
    "turned.webp": lambda image: image.rotate(90),
    "cropped.png": lambda image: image.crop((2, 6, 56, 60)),
    "framed.png": lambda image: ImageOps.expand(
        image, 4, tuple(map(int, image.resize((1, 1)).getpixel((0, 0))))
    ),
}


@pytest.fixture
def pool(lab):
    """Twelve of each colour but blue, and some that are grey."""
    for hue in (*HUES.keys() - {"blue"}, "grey"):
        for number in range(12):
            paint(lab.folder / "pool" / hue / f"{number}.png", hue, ("pool", hue, number))
    return lab.folder / "pool"


@pytest.fixture
def words(lab, colour_clip, pool):
    search = f"completion.image={{name: search, pool: {pool}}}"
    return words_with(
        lab, colour_clip, palette(lab.folder)[1], search, "missing.classes_without_image=[red, blue]"
    )


def found(completion, rows):
    """The folder of each row's picture, by the row's class."""
    sources = [
        (row, completion.outcomes[row.id].fill.source) for row in rows if row.id in completion.outcomes
    ]
    return Counter((completion.before.label_of(row), Path(source).parent.name) for row, source in sources)


def test_it_fills_from_the_pool_rejects_what_it_lacks_and_reuses_its_work(lab, words, monkeypatch):
    completion = lab.complete(*words)
    assert found(completion, completion.before.train) == {("red", "red"): 10, ("blue", ""): 10}
    summary = completion.summary()
    assert (summary["generated"]["image"], summary["rejected"]["image"], summary["failed"]) == (10, 10, 0)
    monkeypatch.setattr("fedmm.generators.search.Search.prepare", None)
    again = lab.complete(*words)
    assert fills_of(again) == fills_of(completion) and again.summary()["reused"]["image"] == 10


def test_a_changed_pool_is_searched_again(lab, words, pool):
    lab.complete(*words)
    paint(pool / "blue/new.png", "blue", "new")
    completion = lab.complete(*words)
    assert found(completion, completion.before.train)["blue", "blue"] == 10


def test_a_client_takes_no_picture_twice_while_another_suits_and_clients_differ(lab, words):
    completion = lab.complete(*words)
    taken = [[row.picture.digest for row in rows if row.imputed] for rows in completion.after.clients]
    assert [len(set(own)) for own in taken] == [len(own) for own in taken] == [5, 5]
    assert set(taken[0]) != set(taken[1])


def test_a_held_out_row_is_searched_for_by_its_text_and_never_by_its_label(lab, words):
    records, table = palette(lab.folder)
    lying = [
        each | {"text": each["text"].replace("red", "green")} if each["split"] == "test" else each
        for each in records
    ]
    save(table, [each | {"text": "a shape"} if each["label"] == "yellow" else each for each in lying])
    completion = lab.complete(*words, "missing={test_ratio: 1, test_image_share: 1}")
    held_out = found(completion, completion.before.test)
    assert held_out["red", "green"] == held_out["purple", "purple"] == held_out["yellow", ""] == 4


def test_names_that_are_no_words_leave_the_search_to_the_texts(lab, words):
    palette(lab.folder, name=list(HUES).index)
    completion = lab.complete(
        *words, "missing.classes_without_image=[0, 2]", "completion.image.least_match=0.9"
    )
    assert found(completion, completion.before.train) == {("0", "red"): 10, ("2", ""): 10}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.soak
def test_no_copy_of_a_held_out_or_hidden_picture_is_used(lab, words, pool, name):
    records = palette(lab.folder, rows=5)[0]
    (pool / "copies").mkdir()
    for number, record in enumerate(each for each in records if each["label"] == "blue"):
        COPIES[name](Image.open(record["image"])).save(pool / "copies" / f"{number}-{name}")
    paint(pool / "blue/only.png", "blue", "only")
    # The colour model's nearest pictures are a matter of chance, where a real one's include the original.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedmm.generators.copies.SUSPECTS", 5)
        completion = lab.complete(
            *words, "partition=iid", "federation.clients=1", "missing={test_ratio: 1, test_image_share: 1}"
        )
    rows = [row for *_, row in completion.before.located_rows()]
    assert {
        folder: count for (label, folder), count in found(completion, rows).items() if label == "blue"
    } == {"blue": 5}


@pytest.mark.usefixtures("no_pages")
@pytest.mark.soak
def test_it_teaches_any_method_a_class_and_test_rows_change_nothing(lab, words, pool, colour_clip):
    words = [
        *words,
        "method=pmcmfl",
        "federation.rounds=6",
        f"encoders.image={colour_clip}",
        "missing.classes_without_image=[red]",
    ]
    run = lab.train(*words)
    assert run.results["lacking"]["image"]["score"] == 1
    records, table = palette(lab.folder)
    save(table, [each for number, each in enumerate(records) if each["split"] == "train" or number % 2])
    torch.testing.assert_close(lab.train(*words, output="fewer").weights, run.weights, rtol=0, atol=0)

    row = lab.complete(*words).after.test[0]
    shutil.rmtree(pool)
    assert SavedRun(run.folder).predict([row])[0].label == run.results["classes"][row.label]
    with pytest.raises(UserError, match=r"is not a folder\. Set completion\.image\.pool"):
        SavedRun(run.folder).predict([row.without("image")])


@pytest.mark.usefixtures("no_pages")
def test_a_class_that_the_pool_lacks_draws_a_warning(lab, words):
    run = lab.train(*words, "completion.stand_ins=false")
    assert run.results["lacking"]["image"]["filled"] == 10
    (warning,) = (note for note in run.results["data_notes"] if "search gave no image" in note)
    assert warning.endswith(": blue.")


@pytest.mark.usefixtures("no_pages")
@pytest.mark.soak
def test_a_service_encodes_the_pool_once(lab, words, monkeypatch):
    service = fedmm.load(lab.train(*words).folder)
    assert service.predict(text="a red shape").label == "red"
    encoded, encode = [], PairedImages.encode
    monkeypatch.setattr(
        PairedImages, "encode", lambda self, views: encoded.extend(views) or encode(self, views)
    )
    assert service.predict(text="a green shape").label == "green"
    assert len(encoded) == 1  # the picture that it found


def test_inspect_counts_the_work_without_reading_weights(lab, words, monkeypatch):
    monkeypatch.setattr("fedmm.encoders.clip.paired.PairedImages.encode", None)
    monkeypatch.setattr("fedmm.encoders.clip.paired.PairedTexts.encode", None)
    printed = " ".join(command("inspect", *lab.words(*words)).split())
    assert (
        "To generate: 20 images" in printed
        and "2 class(es) have no training image at any client: blue, red." in printed
    )
    assert "no training image at any client" in (lab.folder / "run/inspection.html").read_text()


def test_a_bad_pool_is_named_and_a_bad_file_is_passed_over(lab, words, pool, capsys):
    (pool / "torn.jpg").write_bytes(b"no picture")
    assert lab.complete(*words).summary()["generated"]["image"] == 10
    printed = capsys.readouterr().out
    assert "1 file(s) of the pool do not open" in printed and "torn" not in printed
    (lab.folder / "empty").mkdir()
    for setting, message in (
        (f"completion.image.pool={lab.folder / 'empty'}", "has no picture"),
        (f"completion.image.pool=[{pool}, {lab.folder / 'absent'}]", "absent is not a folder"),
        ("completion.image.pool=null", "give one name or a list"),
    ):
        with pytest.raises(UserError, match=message):
            lab.complete(*words, setting)
    with pytest.raises(UserError, match="may fill one row from others"):
        lab.train(*words, "privacy={unit: row, epsilon: 8}")
