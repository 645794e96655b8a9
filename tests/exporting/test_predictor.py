"""The predictor repeats fedmm's reading of images and texts, with none of its code."""

import ast
import io
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from torchvision.transforms.v2.functional import resize

from fedmm.baselines.multimodal.weighing import weights_for
from fedmm.data.images.decoding import decode
from fedmm.exporting import predictor, tokenizing
from fedmm.exporting.image_steps import steps_of

SIDES = st.integers(2, 90)


def noise(*shape, high=256, kind=np.uint8):
    return np.random.default_rng(0).integers(0, high, shape).astype(kind)


def test_it_imports_only_its_four_libraries():
    nodes = list(ast.walk(ast.parse(Path(predictor.__file__).read_text())))
    names = [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {
        *("numpy", "onnxruntime", "PIL", "tokenizers")
    }


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="another kernel"
)
@settings(max_examples=30)
@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]))
def test_it_resizes_to_the_very_levels_that_torch_gives(height, width, new_height, new_width, resampling):
    pixels, size = noise(3, height, width), [new_height, new_width]
    expected = resize(torch.from_numpy(pixels), size, int(resampling), antialias=True)
    assert (predictor.resized_as_by_torch(pixels, size, resampling) == expected.numpy()).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32),
        lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 24}),
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
    ],
)
def test_it_repeats_a_processor(make):
    processor, image = make(), Image.fromarray(noise(57, 91, 3))
    expected = processor(images=image, return_tensors="np")["pixel_values"][0]
    assert predictor.pixels_of(image, steps_of(processor)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("stretches", [True, False])
def test_it_shows_an_image_as_fedmm_does(stretches):
    colours = Image.fromarray(noise(9, 14, 4))
    images = [colours.convert(mode) for mode in ("RGBA", "LA", "L", "P", "1", "CMYK")]
    images += [Image.fromarray(noise(9, 14, high=high, kind=np.uint16)) for high in (1, 4096, 65536)]
    images += [Image.fromarray(noise(9, 14, kind=np.float32) / each) for each in (255, 3)]
    for orientation, image in enumerate(images):
        exif, file = Image.Exif(), io.BytesIO()
        exif[ExifTags.Base.Orientation] = 1 + orientation % 8
        image.save(file, "TIFF" if image.mode in ("CMYK", "F") else "PNG", exif=exif)
        expected = decode(file.getvalue(), stretches=stretches)
        assert (np.array(predictor.as_shown(file, stretches)) == np.array(expected)).all(), image.mode


@given(st.lists(st.booleans(), min_size=4, max_size=4), st.integers(0, 100))
def test_it_weighs_a_records_inputs_as_fedmm_does(present, seed):
    rng = np.random.default_rng(seed)
    correlation = np.corrcoef(rng.normal(size=(4, 30)) + rng.normal(size=30))
    weighing = {"apart": rng.random(4), "correlation": correlation, "belief": rng.random(4).round()}
    expected = weights_for(torch.tensor([present]), **{k: torch.tensor(v) for k, v in weighing.items()})
    assert predictor.weights_for(np.array(present), weighing) == pytest.approx(expected[0].numpy())


@pytest.mark.soak
def test_it_gives_clips_own_tokens_for_every_text_of_the_samples(sample_data):
    import pandas
    from open_clip.tokenizer import SimpleTokenizer

    texts = ["CafÃ© &amp;amp; itâ€™s \ufb01ne", "\uff21\u3000ΔΣ İ <b>x</b> 3½ 😀 don\u2019t\x00"]
    texts += ["„weiß“, weiß… »groß« CAFÉ\u2019s huppé…» 2\xd7½ SÃO"]
    texts += [*pandas.read_csv(sample_data / "movies/table.csv").text.dropna()]
    texts += [*pandas.read_csv(sample_data / "xrays/table.csv").clinical_notes.dropna()]
    original, (tokenizer, repairs) = SimpleTokenizer(), tokenizing.of_open_clip()
    about = {"repairs": repairs, "lowers": True}
    assert [
        text for text in texts if predictor.tokens_of(text, about, tokenizer) != original.encode(text)
    ] == []
