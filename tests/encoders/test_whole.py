import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture
from fedmm.encoders.whole import Averaged
from fedmm.encoders.windows import split_evenly


def reader(lab, kind, model, reading="whole"):
    return lab.encoders(f"encoders.{kind}={lab.tiny[model]}", f"encoders.reading={reading}").all_summaries(
        kind
    )[0]


def summaries(encoder, items):
    encoder.prepare(items)
    return normalize(encoder.collate(items).summary)


@pytest.mark.parametrize("model", ["bert", "clip"])
def test_a_long_text_is_the_mean_of_its_windows_and_a_short_one_is_as_it_was(lab, model):
    whole, cut = reader(lab, "text", model), reader(lab, "text", model, "drawn")
    if model == "bert":
        room, word_length = whole.tokens.limit - 2, 1
    else:
        tower = whole.model.text
        room, word_length = len(tower.positions) - 2, len(tower.tokenize("a"))
    halves = [
        " ".join([word] * (room // word_length - 1)) for word in ("a", "photo" if model == "bert" else "b")
    ]
    long, short = summaries(whole, [" ".join(halves), "a photo"])
    torch.testing.assert_close(long, normalize(summaries(cut, halves).sum(0), dim=0), atol=1e-5, rtol=0)
    torch.testing.assert_close(short, summaries(cut, ["a photo"])[0], atol=1e-5, rtol=0)
    assert not long.allclose(summaries(cut, [" ".join(halves)])[0], atol=1e-3)


def test_windows_hold_every_token_once_and_are_even():
    assert split_evenly(range(7), 3) == [[0, 1], [2, 3], [4, 5, 6]] and split_evenly([], 3) == [[]]


def test_a_rows_texts_are_averaged_and_a_row_without_any_is_zeros(lab):
    encoder = reader(lab, "text", "bert")
    found = summaries(Averaged("notes", encoder), [("red", "a blue photo"), (), ("red",)])
    each = summaries(encoder, ["red", "a blue photo"])
    torch.testing.assert_close(found, torch.stack([normalize(each.sum(0), dim=0), 0 * each[0], each[0]]))


def test_the_ends_of_a_wide_image_are_seen(lab):
    plain, marked = Image.new("RGB", (96, 32), "grey"), Image.new("RGB", (96, 32), "grey")
    marked.paste("red", (0, 0, 16, 32))
    pictures, encoder = (
        [Picture.from_image("", each) for each in (plain, marked)],
        reader(lab, "image", "clip"),
    )
    assert torch.allclose(*summaries(encoder, [View(each) for each in pictures]))
    assert not torch.allclose(
        *summaries(encoder, [View(each, is_whole=True) for each in pictures]), atol=1e-3
    )
