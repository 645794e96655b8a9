"""The agreement score's towers, against the libraries' own forward passes."""

import pytest
import torch
from plain_clip import PlainClip

from fedmm.completion.agreement import Judge
from fedmm.encoders.clip.loading import find_backbone
from fedmm.encoders.clip.paired import PairedTexts
from fedmm.utils.processes import Processes


@pytest.mark.parametrize("name", ["clip", "siglip", "open_resnet"])
def test_agreement_is_the_librarys_cosine_and_a_long_text_is_cut_as_it_cuts(lab, name):
    rows = lab.complete().after.test
    rows[0] = rows[0].with_value("text", ("a red star " * 60,))
    plain = PlainClip(lab.tiny[name])
    expected = plain.cosines([row.picture.decode() for row in rows], [row.texts[0] for row in rows])
    scores = Judge(lab.tiny[name], None, lab.folder, Processes()).score(rows)
    torch.testing.assert_close(torch.tensor([*scores.values()]), expected, rtol=1e-4, atol=1e-5)


def test_features_that_siglip_2_made_with_capitals_are_not_reused(tiny, tmp_path):
    def features(keep_capitals):
        source = find_backbone(tiny["siglip2"], "", keep_capitals=keep_capitals)
        return PairedTexts(source, tmp_path, Processes()).summaries_now(["Red Star", "red star"])

    assert not torch.allclose(*features(keep_capitals=True))
    torch.testing.assert_close(*features(keep_capitals=False))
