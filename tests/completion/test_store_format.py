"""Format 1 of the fill store, written out here by hand. A night's fills must stay readable and findable."""

import hashlib
import json

from fedmm.assembly.dataset import load_data
from fedmm.encoders.pretrained import Pretrained


def short_sha(content):
    return hashlib.sha256(content).hexdigest()[:32]


def plant(lab, recipe, texts=(), picture=None):
    store = lab.folder / "cache/fills/v1"
    key, name = short_sha(json.dumps([recipe], sort_keys=True).encode()), picture and short_sha(picture)
    entry = {
        "format": 1,
        "picture": name,
        "texts": texts,
        "source": "",
        "cut": False,
        "flaw": None,
        "attempts": 1,
    }
    files = {f"entries/{key[:2]}/{key}.json": json.dumps(entry).encode()}
    if picture:
        files[f"pictures/{name[:2]}/{name}"] = picture
    for path, content in files.items():
        (store / path).parent.mkdir(parents=True, exist_ok=True)
        (store / path).write_bytes(content)


def test_fills_stored_in_format_1_are_found(lab):
    settings = ["missing.ratio=0.1", *lab.diffusion(), *lab.blip(), "completion.text.template=A {answer1}"]
    data = load_data(lab.config(*settings)).data
    no_image, no_text = (next(row for row in data.train if row.gaps() == [gap]) for gap in ("image", "text"))
    drawn = {
        "generator": "diffusion",
        "model": Pretrained(lab.tiny["sd"], "", "model_index.json").revision,
        "prompt": f"A photo of {data.class_names[no_image.label]}, a kind of shape, {no_image.texts[0]}",
        "row": no_image.id,
        **{"steps": 2, "size": 16, "guidance": 7.5, "seed": 0},
        **{"negative_prompt": None, "dtype": "auto", "variant": None},
    }
    written = {
        "generator": "blip",
        "models": [Pretrained(lab.tiny["vqa"], "").revision],
        "picture": short_sha(no_text.picture.read()),
        "questions": {"answer1": "What is in the photo?"},
        "template": "A {answer1}",
    }
    plant(lab, drawn, picture=no_text.picture.read())
    plant(lab, written, texts=["A planted text"])

    outcomes = lab.complete(*settings).outcomes
    assert outcomes[no_image.id].fill.picture.read() == no_text.picture.read()
    assert outcomes[no_text.id].fill.texts == ("A planted text",)
