"""Telling a copy of an image that was saved again, at another size or quality, by perceptual hashes."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

# A likeness is two hashes, and then the colours at 4 x 4 pixels, which they do not see. The cosine hash holds
# where an image is flat, and the difference hash where it is smooth.
HASH_BYTES = 32
LIKENESS_BYTES = 2 * HASH_BYTES + 4 * 4 * 3
# On the sample datasets, copies differ in up to 8 bits of one hash, and different images in 15 or more.
MOST_BITS_APART, MOST_SHADES_APART = 13, 6
LEAST_CONTRAST = 2  # in grey levels; a flatter image's hash is made by rounding
MOST_COMPARED = 50  # others with the same band, which bounds the time when thousands are all but equal


def likeness_of_image(image: Image.Image) -> bytes:
    """Empty for an image that shows too little to be told from others."""
    import imagehash

    small = image.resize((64, 64), Image.Resampling.BILINEAR, reducing_gap=3)
    if np.asarray(small).mean(2).std() < LEAST_CONTRAST:
        return b""
    hashes = [np.packbits(kind(small, hash_size=16).hash) for kind in (imagehash.phash, imagehash.dhash)]
    return np.concatenate(hashes).tobytes() + small.resize((4, 4), Image.Resampling.BOX).tobytes()


def alike_pairs(likenesses: Sequence[bytes]) -> list[tuple[int, int]]:
    """Places of copies. Each is paired with enough of its fellows to link them all."""
    first_with: dict[bytes, int] = {}
    pairs = {(first_with.setdefault(own, place), place) for place, own in enumerate(likenesses) if own}
    places = np.array([*first_with.values()])
    table = np.frombuffer(b"".join(first_with), np.uint8).reshape(-1, LIKENESS_BYTES)
    *both_hashes, colours = np.split(table, [HASH_BYTES, 2 * HASH_BYTES], axis=1)
    for hashes in both_hashes:
        for ones, others in _near(hashes):
            is_alike = np.abs(colours[ones].astype(int) - colours[others]).max(1) <= MOST_SHADES_APART
            pairs.update(zip(places[ones[is_alike]].tolist(), places[others[is_alike]].tolist(), strict=True))
    return sorted((first, second) for first, second in pairs if first != second)


def _near(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With one more band than bits that may differ, two near hashes have some band in common."""
    for band in range(MOST_BITS_APART + 1):
        own = hashes[:, band :: MOST_BITS_APART + 1].astype(int)
        keys = own @ 256 ** np.arange(own.shape[1])
        order = keys.argsort(kind="stable")
        for step in range(1, MOST_COMPARED + 1):
            is_same = keys[order[:-step]] == keys[order[step:]]
            ones, others = order[:-step][is_same], order[step:][is_same]
            if not len(ones):
                break
            is_near = np.bitwise_count(hashes[ones] ^ hashes[others]).sum(1) <= MOST_BITS_APART
            yield ones[is_near], others[is_near]


def copies_among(likenesses: Sequence[bytes], of: Sequence[bytes]) -> set[int]:
    """The places in `likenesses` of the copies of any in `of`."""
    known, distinct = set(of) - {b""}, list(dict.fromkeys([*of, *likenesses]))
    found = set(known)
    for pair in alike_pairs(distinct):
        both = {distinct[place] for place in pair}
        if both & known:
            found |= both
    return {place for place, own in enumerate(likenesses) if own in found}
