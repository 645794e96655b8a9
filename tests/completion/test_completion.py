import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import datasets
import numpy as np
import pytest
import torch
import transformers as hf
from gaps import gap_of
from lab import fills_of
from toys import Echo, Scribe, scribe_log

from fedmm.commands.complete import complete
from fedmm.completion.quality import picture_flaw, text_flaw
from fedmm.data.placeholders import DUMMY_SENTENCE, noise
from fedmm.data.rows import Row
from fedmm.data.splits import load_splits
from fedmm.encoders.feed import Feed
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")

HALF = "missing.ratio=0.5"
TEXTS_ONLY = "missing.image_share=0"


def test_placeholders_are_masked_and_drop_spares_the_test_rows(lab):
    masked = lab.complete(HALF)
    assert masked.after.train == masked.before.train
    batches = Feed([Echo("image"), Echo("text")], 1, 0, torch.device("cpu")).fixed_batch(masked.after.train)
    for row, view, text in zip(masked.after.train, *batches.inputs.values(), strict=True):
        assert (view.picture is noise(), text == DUMMY_SENTENCE) == (not row.image, not row.texts)
    assert batches.has_image.tolist() == [bool(row.image) for row in masked.after.train]
    dropped = lab.complete(HALF, "missing.test_ratio=1", "completion={image: drop, text: drop}")
    assert [gap_of(row) for row in dropped.after.train] == [None] * 12
    assert [row.missing() for row in dropped.after.test] == [row.gaps() for row in dropped.before.test]
    assert sum(map(len, map(Row.missing, dropped.after.test))) == 6
    assert dropped.summary()["dropped"] == {"image": 6, "text": 6}


def test_only_the_modalities_that_the_method_reads_are_filled(lab, monkeypatch):
    monkeypatch.setattr("toys.Linear.modalities", ("image",))
    completion = lab.complete(HALF, "method=toys:Linear", *lab.scribe())
    assert not scribe_log(lab.folder / "scribe.log")
    assert [gap_of(row) for row in completion.after.train if row.missing()] == ["text"] * 6


def test_finished_generation_is_never_repeated(lab):
    made = [
        lab.complete(TEXTS_ONLY, *lab.scribe(), *overrides).summary()["generated"]["text"]
        for overrides in (
            ["missing.ratio=0.25"],
            [HALF],
            [HALF, "partition=shards", "method=toys:Linear", "federation.clients=2"],
            ["missing.ratio=0.25"],
        )
    ]
    assert made == [6, 6, 0, 0]
    assert len(scribe_log(lab.folder / "scribe.log")) == 12


def test_a_flawed_fill_is_retried_with_new_seeds_then_masked_and_not_tried_again(lab):
    settings = [HALF, TEXTS_ONLY, *lab.scribe(), "completion.text.flawed_attempts=2"]
    for _ in range(2):
        failed = lab.complete(*settings, "completion.text.retries=1")
        assert len({seed for *_, seed in scribe_log(lab.folder / "scribe.log")}) == 24
        assert len(scribe_log(lab.folder / "scribe.log")) == 24
    summary = failed.summary()
    assert (summary["failed"], summary["generated"]["text"], summary["reused"]["text"]) == (12, 0, 0)
    assert summary["failures"] == [{"modality": "text", "cause": "smudged", "rows": 12}]
    assert sum(len(row.missing()) for row in failed.after.train) == 12

    assert lab.complete(*settings, "completion.text.retries=5").summary()["generated"]["text"] == 12
    assert len(scribe_log(lab.folder / "scribe.log")) == 36
    assert (
        lab.complete(*settings, "completion.text.retries=1").summary()["failed"] == 12
    )  # as on a cold cache


def test_concurrent_runs_make_each_fill_once(lab):
    settings = ["missing.ratio=1", TEXTS_ONLY, *lab.scribe()]
    lab.complete()  # imports happen here, not in the race
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: lab.complete(*settings), range(3)))
    assert len(scribe_log(lab.folder / "scribe.log")) == 24
    assert sum(run.summary()["generated"]["text"] for run in runs) == 24
    assert fills_of(runs[0]) == fills_of(runs[1]) == fills_of(runs[2])


@pytest.mark.parametrize("kind", ["entries", "pictures"])
def test_a_damaged_entry_is_made_again(lab, kind):
    settings = ["missing.ratio=0.25", *lab.diffusion(), "completion.image.batch_size=1"]
    whole = fills_of(lab.complete(*settings))
    victim = next((lab.folder / "cache/fills/v1" / kind).glob("*/*"))
    victim.write_bytes(victim.read_bytes()[:40])
    mended = lab.complete(*settings)
    assert (mended.summary()["generated"]["image"], fills_of(mended)) == (1, whole)


def test_generators_are_told_no_label_or_peers_of_a_held_out_row(lab, monkeypatch):
    gaps, plan = [], Scribe.plan
    monkeypatch.setattr(Scribe, "plan", lambda self, gap: gaps.append(gap) or plan(self, gap))
    data = lab.complete(
        "missing={ratio: 1, test_ratio: 1}", TEXTS_ONLY, "data.val_fraction=0.25", *lab.scribe()
    ).before
    clients = {row.id: client for _, client, row in data.located_rows()}
    assert len(gaps) == 30
    for gap in gaps:
        assert gap.row.label == -1 and not gap.row.texts
        assert (gap.label is None) == (clients[gap.row.id] is None) == (not gap.peers)
        assert all(clients[peer.id] == clients[gap.row.id] for peer in gap.peers)


def test_permuting_the_test_labels_changes_no_filled_test_value(lab, monkeypatch):
    settings = ["missing.test_ratio=1", *lab.diffusion(), *lab.blip()]
    plain = lab.complete(*settings)

    def permuted(source, *rest):
        splits = load_splits(source, *rest)
        return replace(splits, test=[replace(row, label=(row.label + 1) % 3) for row in splits.test])

    monkeypatch.setattr("fedmm.assembly.dataset.load_splits", permuted)
    shutil.rmtree(lab.folder / "cache")
    other = lab.complete(*settings)
    assert [row.label for row in other.after.test] != [row.label for row in plain.after.test]
    assert min(other.summary()["generated"].values()) > 0
    assert fills_of(other) == fills_of(plain)


@pytest.mark.parametrize(
    ("text", "flaw"),
    [
        ("black and white", None),
        ("a very very small bird", None),
        ("a red wing and a red tail and a red crown", None),
        ("a banana in mississippi, 100000000 of them", None),
        ("a delphinphinphinphin", "the text loops"),
        (" . ", "the text is empty"),
        ("a bird bird bird bird", "the text loops"),
        ("on a branch, on a branch, On a branch", "the text loops"),
    ],
)
def test_text_flaws(text, flaw):
    assert text_flaw(text) == flaw


def test_a_dark_picture_is_not_a_black_one():
    night = np.zeros((8, 8, 3))
    assert picture_flaw(night) == "the picture is black"
    night[0, 0] = 0.3
    assert picture_flaw(night) is None


@torch.no_grad()
def test_agreement_is_clips_cosine_and_a_threshold_masks_what_falls_under_it(lab):
    settings = [
        HALF,
        *lab.diffusion(),
        "completion.text=retrieval",
        f"completion.agreement.model={lab.tiny['clip']}",
    ]
    scored = lab.complete(*settings)
    model, processor = (
        hf.CLIPModel.from_pretrained(lab.tiny["clip"]),
        hf.CLIPProcessor.from_pretrained(lab.tiny["clip"]),
    )
    expected = {}
    for row in scored.after.train:
        if not row.missing():
            output = model(**processor(text=row.texts[0], images=row.picture.decode(), return_tensors="pt"))
            expected[row.id] = (output.logits_per_image / model.logit_scale.exp()).item()
    assert scored.scores == pytest.approx(expected, abs=1e-5)
    real = [expected[row.id] for row in scored.after.train if not row.gaps()]
    assert scored.summary()["agreement"]["real"]["mean"] == pytest.approx(np.mean(real), abs=1e-5)

    filled = {row_id: score for row_id, score in scored.scores.items() if row_id in scored.outcomes}
    threshold = np.median(list(filled.values()))
    strict = lab.complete(*settings, f"completion.agreement.threshold={threshold}")
    rejected = {row.id for row in strict.after.train if row.missing() and row.id in filled}
    assert rejected == {row_id for row_id, score in filled.items() if score < threshold} != set()
    assert sum(strict.summary()["rejected"].values()) == len(rejected)
    assert strict.summary()["generated"] == {"image": 0, "text": 0}


def test_the_export_says_what_is_synthetic_and_from_what(lab):
    settings, folder = ["missing={ratio: 0.5, test_ratio: 0.5}", *lab.diffusion()], lab.folder / "export"
    complete(lab.config(*settings, "data.val_fraction=0.2"), folder)
    (folder / "notes.txt").write_text("mine")
    complete(lab.config(*settings), folder)
    rows = {row.id: (client, row) for _, client, row in lab.complete(*settings).after.located_rows()}
    # From the store, since an image that is drawn again in another batch may round differently.
    images = {name: row.picture.decode() for name, (_, row) in rows.items()}
    shutil.rmtree(lab.folder / "cache")
    tables = datasets.load_from_disk(folder)
    assert {split: len(table) for split, table in tables.items()} == {"train": 24, "test": 6}
    assert (folder / "notes.txt").read_text() == "mine"
    for record in [*tables["train"], *tables["test"]]:
        client, row = rows[record["id"]]
        assert (record["client"], record["label"]) == (client, row.label)
        assert np.array_equal(record["image"], images[record["id"]])
        assert (record["image_synthetic"], record["text_synthetic"]) == (row.gaps() == ["image"], False)
        assert record["image_origin"] == ("diffusion" if row.gaps() == ["image"] else "original")
        is_prompt = any(text.rstrip(".") in (record["image_source"] or "") for text in row.texts)
        assert is_prompt == (row.gaps() == ["image"])
        assert (record["texts"], record["text_origin"]) == (
            (None, "missing") if row.missing() else (list(row.texts), "original")
        )


def test_an_export_never_replaces_other_files(lab):
    with pytest.raises(UserError, match="not an earlier export"):
        complete(lab.config(), lab.folder)
