"""Telling a copy of an image that was saved again, at another size or quality, by perceptual hashes."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from fedmm.utils.links import components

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
    found = _pairs(likenesses, np.arange(len(likenesses)))
    return sorted({(first, second) for pairs in found for first, second in pairs.tolist()})


def copy_numbers(likenesses: Sequence[bytes]) -> list[int]:
    """The same number for those that `alike_pairs` links. It is quicker where one image has many copies."""
    numbers = np.arange(len(likenesses))
    for pairs in _pairs(likenesses, numbers):
        if len(pairs):
            numbers[:] = components(len(numbers), numbers[pairs])[numbers]
    return list(numbers.tolist())


def _pairs(likenesses: Sequence[bytes], numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Some `[pairs, 2]` at a time. It passes over those that have the same of `numbers` by then."""
    first_with: dict[bytes, int] = {}
    equal = [(first_with.setdefault(own, place), place) for place, own in enumerate(likenesses) if own]
    yield np.array([pair for pair in equal if pair[0] != pair[1]], int).reshape(-1, 2)
    places = np.array([*first_with.values()], int)
    table = np.frombuffer(b"".join(first_with), np.uint8).reshape(-1, LIKENESS_BYTES)
    *both_hashes, colours = np.split(table, [HASH_BYTES, 2 * HASH_BYTES], axis=1)
    for hashes in both_hashes:
        words = np.ascontiguousarray(hashes).view(np.uint64)
        for ones, others in _with_a_band_in_common(hashes):
            is_open = numbers[places[ones]] != numbers[places[others]]
            ones, others = ones[is_open], others[is_open]
            is_near = np.bitwise_count(words[ones] ^ words[others]).sum(1) <= MOST_BITS_APART
            ones, others = ones[is_near], others[is_near]
            is_alike = np.abs(colours[ones].astype(np.int16) - colours[others]).max(1) <= MOST_SHADES_APART
            yield np.stack([places[ones[is_alike]], places[others[is_alike]]], 1)


def _with_a_band_in_common(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With one more band than bits that may differ, two near hashes have one."""
    for band in range(MOST_BITS_APART + 1):
        own = hashes[:, band :: MOST_BITS_APART + 1].astype(int)
        keys = own @ 256 ** np.arange(own.shape[1])
        order = keys.argsort(kind="stable")
        keys = keys[order]
        for step in range(1, MOST_COMPARED + 1):
            is_same = keys[:-step] == keys[step:]
            if not is_same.any():
                break
            yield order[:-step][is_same], order[step:][is_same]


def copies_among(likenesses: Sequence[bytes], of: Sequence[bytes]) -> set[int]:
    """The places in `likenesses` of the copies of any in `of`."""
    known, distinct = set(of) - {b""}, list(dict.fromkeys([*of, *likenesses]))
    found = set(known)
    for pair in alike_pairs(distinct):
        both = {distinct[place] for place in pair}
        if both & known:
            found |= both
    return {place for place, own in enumerate(likenesses) if own in found}
