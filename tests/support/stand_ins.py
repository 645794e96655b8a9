"""Made-up dataset folders."""

import io

from PIL import Image

from fedmm.config.files import validate
from fedmm.data.splits import load_splits
from fedmm.options import build


def picture(shade=0):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(buffer, "PNG")
    return buffer.getvalue()


PICTURE = picture()


def lay_out(root, pictures=(), texts=None):
    contents = dict.fromkeys(pictures, PICTURE) | {
        path: text.encode() for path, text in (texts or {}).items()
    }
    for path, content in contents.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return root


def numbered(folders, count):
    return [f"{folder}/{number:02}.jpg" for folder in folders for number in range(count)]


def source_of(**data):
    return build("dataset", validate({"data": data}).data)


def splits_of(seed=0, clients=1, **data):
    return load_splits(source_of(**data), seed, clients)


def sizes(splits):
    return len(splits.train), len(splits.validation), len(splits.test)


def named(splits, part):
    """Each row's class name, by id."""
    return {row.id: splits.class_names[row.label] for row in getattr(splits, part)}
