"""Rows that are alike do not vouch for each other, with one encoder too."""

import random

from surveys import draw, save, words_for


def test_rows_with_one_text_are_left_out_together(lab, no_pages):
    """Each text is in four rows with pictures of their own, and its label has no meaning."""
    rng, words = random.Random(0), ["a", "photo", "of", "red", "green", "blue"]
    texts = [" ".join(rng.choices(words, k=6)) for _ in range(13)]
    records = [
        {
            "image": draw(lab.folder / f"{n}.png", seed=n),
            "text": texts[n // 4],
            "label": "ab"[n // 4 % 2],
            "split": "train" if n < 48 else "test",
        }
        for n in range(52)
    ]
    settings = words_for(save(lab.folder / "rows.csv", records), "method=gaussian", "federation.clients=1")
    singly, together = (
        lab.train(*settings, f"data.rules={rules}", output=str(rules)).weights["text.trust"][0]
        for rules in (1, 2)
    )
    assert together < 0.5 * singly
