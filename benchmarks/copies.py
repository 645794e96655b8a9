"""Which images the search for copies joins, and how long it takes on 100,000 hashes.

python benchmarks/copies.py DATA_FOLDER SHEET.png

All images under the folder are searched together. The sheet shows each joined pair, to be checked by eye.
Every twentieth image is also saved again in a few ways, to count the copies that are found.
"""

import io
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fedmm.data.images.decoding import decode
from fedmm.data.images.likeness import LIKENESS_BYTES, alike_pairs, copy_numbers, likeness_of_image
from fedmm.data.sources.folders import pictures_under

HASHES, SIDE, PAIRS_A_LINE = 100_000, 110, 7
SAVINGS = (("JPEG", 1, 50), ("JPEG", 0.75, 75), ("JPEG", 0.5, 75), ("WEBP", 1, 75), ("PNG", 2, 100))


def contact_sheet(pairs: list[tuple[Path, Path]]) -> Image.Image:
    width, height = 2 * SIDE + 12, SIDE + 16
    sheet = Image.new("RGB", (PAIRS_A_LINE * width, (len(pairs) // PAIRS_A_LINE + 1) * height), "white")
    for number, pair in enumerate(pairs):
        left, top = number % PAIRS_A_LINE * width, number // PAIRS_A_LINE * height
        ImageDraw.Draw(sheet).text((left, top), str(number), "black")
        for place, file in enumerate(pair):
            sheet.paste(decode(file.read_bytes()).resize((SIDE, SIDE)), (left + place * SIDE, top + 12))
    return sheet


def is_found_again(image: Image.Image, kind: str, scale: float, quality: int) -> bool:
    resized = image.resize((round(scale * image.width), round(scale * image.height)))
    resized.save(content := io.BytesIO(), kind, quality=quality, compress_level=0)
    return bool(alike_pairs([likeness_of_image(image), likeness_of_image(decode(content.getvalue()))]))


def varied(likenesses: list[bytes], share_of_bits: float) -> list[bytes]:
    """Real hashes with some bits flipped. They crowd the search's bands more than random ones would."""
    rng = np.random.default_rng(0)
    real = np.frombuffer(b"".join(likenesses), np.uint8).reshape(-1, LIKENESS_BYTES)
    flips = np.packbits(rng.random((HASHES, 8 * LIKENESS_BYTES), np.float32) < share_of_bits, axis=1)
    return [own.tobytes() for own in real[rng.integers(len(real), size=HASHES)] ^ flips]


if __name__ == "__main__":
    folder, sheet = map(Path, sys.argv[1:])
    files = [folder / name for name in pictures_under(folder)]
    likenesses = [likeness_of_image(decode(file.read_bytes())) for file in files]
    pairs = [(files[one], files[other]) for one, other in alike_pairs(likenesses)]
    for number, pair in enumerate(pairs):
        print(number, *(file.relative_to(folder) for file in pair))
    contact_sheet(pairs).save(sheet)
    print(f"{len(pairs):,} pairs among {len(files):,} images: {sheet}")

    images = [decode(file.read_bytes()) for file in files[::20]]
    for saving in SAVINGS:
        found = sum(is_found_again(image, *saving) for image in images)
        print("{} at {:g} times the size, quality {}:".format(*saving), f"{found} of {len(images)} found")

    for what, own in (
        ("varied images", varied(likenesses, 0.1)),
        ("one image in many tints, the worst case", varied([max(likenesses)], 0.01)),
    ):
        started = time.perf_counter()
        copy_numbers(own)
        print(f"{HASHES:,} hashes of {what}: {time.perf_counter() - started:.1f} s", flush=True)
