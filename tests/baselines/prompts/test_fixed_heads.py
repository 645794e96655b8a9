import pytest
import torch

from fedmm.assembly.dataset import load_data
from fedmm.config.migration import PROMPT_METHODS
from fedmm.data.images.transforms import View
from fedmm.encoders.feed import Feed
from fedmm.utils.hashing import torch_seeded


@pytest.mark.parametrize("name", sorted(PROMPT_METHODS))
@torch.no_grad()
def test_a_fixed_head_gives_the_methods_logits_from_pixels(lab, name):
    method, _ = lab.method(f"method={name}")
    with torch_seeded(0):
        head = method.fixed_head()
    assert (head is None) == (name == "cocoop")
    if head:
        row, feed = load_data(lab.config()).splits.test[0], Feed(method.inputs, 1, 0, torch.device("cpu"))
        feed.prepare(fixed=[row])
        with torch_seeded(0):
            expected = method(feed.fixed_batch([row]))
        features = head.features(method.task.encoders.clip_pixels.collate([View(row.picture)]))
        torch.testing.assert_close(head.logits(3 * features), expected, atol=1e-4, rtol=0)
