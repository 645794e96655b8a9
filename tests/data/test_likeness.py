import io
from itertools import combinations

import numpy as np
from PIL import Image
from scipy.sparse.csgraph import connected_components

from fedmm.data.images.likeness import alike_pairs, copies_among, copy_numbers, likeness_of_image


def scene(seed, tint=0):
    blocks = np.random.default_rng(seed).integers(0, 200, (12, 12, 3)) + np.array([tint, 0, -tint]).clip(0)
    return Image.fromarray(blocks.astype("uint8")).resize((200, 150), Image.BICUBIC)


def saved_again(image, size, quality):
    image.resize(size).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def test_a_copy_is_found_and_another_scene_colour_or_a_flat_image_is_not():
    flat = [Image.new("RGB", (9, 9), (shade, 0, 0)) for shade in (100, 101)]
    known = [scene(0), scene(1), flat[0]]
    copies = [scene(0), saved_again(scene(0), (200, 150), 60), saved_again(scene(1), (100, 100), 85)]
    tried = [*copies, scene(2), scene(0, tint=40), flat[1]]
    assert copies_among([*map(likeness_of_image, tried)], [*map(likeness_of_image, known)]) == {0, 1, 2}


def test_the_search_by_bands_links_what_comparing_all_pairs_links():
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (40, 256)).repeat(5, 0)
    for own in bits:
        own[rng.choice(256, rng.integers(0, 12), replace=False)] ^= 1
    plain = [(a, b) for a, b in combinations(range(200), 2) if (bits[a] != bits[b]).sum() <= 13]
    likenesses = [rng.bytes(32) + np.packbits(own).tobytes() + bytes(48) for own in bits]
    found = alike_pairs(likenesses)

    def linked(pairs):
        links = np.zeros((200, 200))
        links[*np.array(pairs).T] = 1
        return connected_components(links, directed=False)[1].tolist()

    assert set(found) <= set(plain) and linked(found) == linked(plain) and 40 < max(linked(plain)) < 150
    assert copy_numbers(likenesses) == linked(plain)
    assert alike_pairs([]) == alike_pairs([b"", b""]) == []
