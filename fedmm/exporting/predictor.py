"""A model that was exported by fedmm. It needs NumPy, Pillow, tokenizers and ONNX Runtime, and no network.

    from predictor import Predictor

    prediction = Predictor("this/folder").predict(image="photo.jpg", text="small, with a red crest")
    print(prediction.labels, prediction.unfamiliar, dict(prediction))

model.json says how each input is read. The encoders turn it into features, and head.onnx those into logits.
"""

import html
import io
import json
import re
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import ExifTags, Image, ImageCms
from tokenizers import Tokenizer

NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-", "."}
MISDECODED = re.compile("(?:[ÃÂ]|â€)[\x80-\xbf\u0152-\u02dc\u2013-\u2122]")  # UTF-8 read as Windows-1252
UPRIGHT = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))  # by EXIF's code


class Prediction(dict[str, float]):
    """Each class's probability, by its name."""

    labels: list[str]  # the answer: one class, or with several labels a row any number
    unfamiliar: bool | None  # whether the row is unlike the training rows; None if the model cannot tell
    unfamiliar_inputs: list[str]


class Predictor:
    """Each encoder is loaded when it is first needed. Any thread may predict."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.folder = Path(folder).absolute()
        self.model = json.loads((self.folder / "model.json").read_bytes())
        self._session = cache(self._load_session)
        self._tokenizer = cache(self._load_tokenizer)

    def predict(self, image: Any = None, text: Any = None, **inputs: Any) -> Prediction:
        """An image is a path or a PIL image. Further inputs go by their columns' names; None is missing."""
        model = self.model
        given = {
            name: own for name, own in {"image": image, "text": text, **inputs}.items() if own is not None
        }
        if others := given.keys() - {"image", "text", *model["inputs"]}:
            raise ValueError(f"There is no input '{min(others)}'. The model reads {[*model['inputs']]}.")
        values = {name: self._values(name, given.get(name)) for name in model["inputs"]}
        present = np.array([bool(own) for own in values.values()])
        if not present.any():
            raise ValueError(f"There is nothing to read. Give {' or '.join(model['inputs'])}.")

        feed = {f"features_{n}": self._features(name, own) for n, (name, own) in enumerate(values.items())}
        feed["weights"] = weights_for(present, model["weighing"])
        outputs = self._session("head.onnx").run(
            None, {name: own[None].astype("f") for name, own in feed.items()}
        )
        logits, strangeness = (own[0].astype(float) for own in outputs)

        missing = [name for name, own in values.items() if not own]
        prediction = self._decide(logits, present, missing)
        prediction.unfamiliar_inputs = self._unfamiliar(values, strangeness)
        prediction.unfamiliar = bool(prediction.unfamiliar_inputs) if model["strangeness_cuts"] else None
        return prediction

    def _values(self, name: str, cell: Any) -> list[Any]:
        """The input's images, texts, number or category. It is empty if the input is missing."""
        about, cells = self.model["inputs"][name], cell if isinstance(cell, list | tuple) else [cell]
        cells = [each for each in cells if not is_blank(each)]
        if len(cells) > 1 and (about["kind"] == "field" or not self.model["reads_whole"]):
            raise ValueError(f"'{name}' takes one value, and was given {len(cells)}.")
        if about["kind"] == "image":
            return [as_shown(each, self.model["stretches"]) for each in cells]
        cells = [
            str(int(own) if isinstance(own, float) and own.is_integer() else own).strip() for own in cells
        ]
        if about["kind"] == "text":
            texts = (unicodedata.normalize("NFC", own).replace("\xa0", " ") for own in cells)
            return [re.sub("[\ud800-\udfff]", "\ufffd", re.sub("\r\n?", "\n", own)) for own in texts]
        if "categories" in about:  # one that the model does not know counts as missing
            return [n for n, own in enumerate(about["categories"]) if [key_of(own)] == [*map(key_of, cells)]]
        numbers = [float(own) for own in cells if own.casefold() not in NO_NUMBER]
        return [number for number in numbers if np.isfinite(number)]

    def _features(self, name: str, values: list[Any]) -> np.ndarray:
        about = self.model["inputs"][name]
        if not values:
            return np.zeros(about["width"])
        if "categories" in about:
            return np.eye(1, about["width"], values[0])[0]
        if "range" in about:  # waves along the range
            angles = 2 * np.pi * np.array(about["turns"]) * np.interp(values[0], about["range"], [0, 1])
            return np.concatenate([np.cos(angles), np.sin(angles)]) * (about["amplitudes"] * 2)
        encode = self._encode_image if about["kind"] == "image" else self._encode_text
        encoders = [self.model["encoders"][each] for each in about["encoders"]]
        return np.concatenate([unit(sum(unit(encode(own, each)) for own in values)) for each in encoders])

    def _encode_image(self, image: Image.Image, encoder: dict[str, Any]) -> np.ndarray:
        if self.model["reads_whole"]:  # squeezed into a square, so that the crop loses no end of it
            image = image.resize((min(image.size),) * 2, Image.Resampling.BICUBIC)
        return self._session(encoder["file"]).run(None, {"pixels": pixels_of(image, encoder)[None]})[0][0]

    def _encode_text(self, text: str, encoder: dict[str, Any]) -> np.ndarray:
        ids = tokens_of(encoder["prefix"] + text, encoder, self._tokenizer(encoder["tokenizer"]))
        start, body = encoder["start"] + ids[: encoder["prefix_tokens"]], ids[encoder["prefix_tokens"] :]
        body = body if self.model["reads_whole"] else body[: encoder["room"]]
        count, summaries = max(1, -(-len(body) // encoder["room"])), []
        for n in range(count):  # a long text is read in even windows
            window = start + body[len(body) * n // count : len(body) * (n + 1) // count] + encoder["end"]
            window += encoder["padding"][len(window) :]
            summaries.append(
                self._session(encoder["file"]).run(None, {"ids": np.array([window], "int64")})[0][0]
            )
        return np.mean([unit(own) for own in summaries], axis=0)

    def _decide(self, logits: np.ndarray, present: np.ndarray, missing: list[str]) -> Prediction:
        classes, scales, thresholds = self.model["classes"], self.model["scales"], self.model["thresholds"]
        pattern = f"masked_{missing[0]}" if missing else "complete"
        if self.model["has_records"]:
            pattern = "masked_most" if 2 * len(missing) > len(present) else "complete"
        calibrated = logits * scales.get(pattern, scales.get("complete", 1))
        if thresholds is None:
            chances, said = np.exp(calibrated - np.logaddexp.reduce(calibrated)), [calibrated.argmax()]
        else:  # several labels a row; a row with only one input has that input's own thresholds
            line = 1 + present.argmax() if present.sum() == 1 else 0
            chances, said = sigmoid(calibrated), [*np.flatnonzero(sigmoid(logits) > thresholds[line])]
        prediction = Prediction(zip(classes, chances.tolist(), strict=True))
        prediction.labels = [classes[label] for label in said]
        return prediction

    def _unfamiliar(self, values: dict[str, list[Any]], strangeness: np.ndarray) -> list[str]:
        inputs, cuts = self.model["inputs"], self.model["strangeness_cuts"]
        if not cuts:
            return []
        judged = [name for name, own in values.items() if own and inputs[name]["kind"] != "field"]
        strange = [name for name in judged if strangeness[[*inputs].index(name)] > cuts[len(judged)]]
        for name, about in inputs.items():
            if "range" in about and values[name]:
                least, most = about["familiar"]
                strange += [] if least <= values[name][0] <= most else [name]
        return strange

    def _load_tokenizer(self, file: str) -> Any:
        tokenizer = Tokenizer.from_file(str(self.folder / file))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from its version 1

    def _load_session(self, file: str) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        # The weights are then read straight from the file, which takes less time and memory than a copy.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_cpu_mem_arena = False
        return onnxruntime.InferenceSession(self.folder / file, options, providers=["CPUExecutionProvider"])


def is_blank(cell: Any) -> bool:
    """pandas has its own ways to say so."""
    return not cell.strip() if isinstance(cell, str) else str(cell) in ("None", "nan", "<NA>")


def unit(vector: Any) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), 1e-12)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def key_of(category: str) -> str:
    """The same for all the ways to write it."""
    key = "".join(unicodedata.normalize("NFKC", category).casefold().split())
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", key).rstrip(".") or key


def weights_for(present: np.ndarray, weighing: dict[str, Any]) -> np.ndarray:
    """How much each input counts. In a record, inputs that repeat each other share their weight."""
    if not weighing:
        return present
    apart, correlation, belief = (np.array(weighing[name]) for name in ("apart", "correlation", "belief"))
    used = present & (apart * belief > 0)
    while True:  # an input that would count against itself is left out, and the rest are weighed again
        weights = np.zeros(len(present))
        weights[used] = np.linalg.solve(correlation[used][:, used], apart[used]) / apart[used]
        if (weights >= 0).all():
            return weights.clip(max=1) * belief
        used &= weights >= 0


def tokens_of(text: str, encoder: dict[str, Any], tokenizer: Tokenizer) -> list[int]:
    if "repairs" in encoder:  # CLIP tidies a text up before it reads it
        for garbled in set(MISDECODED.findall(text)):
            with suppress(UnicodeError):
                content = b"".join(each.encode("latin-1" if each <= "\xff" else "cp1252") for each in garbled)
                text = text.replace(garbled, content.decode())
        text = html.unescape(html.unescape(text)).translate(str.maketrans(encoder["repairs"]))
        text = " ".join(unicodedata.normalize("NFC", text).split())
    return tokenizer.encode(text.lower() if encoder["lowers"] else text, add_special_tokens=False).ids


def as_shown(source: Any, stretches: bool) -> Image.Image:
    """As a viewer shows it: upright, in eight bits of RGB, and on white where it is transparent."""
    image = source if isinstance(source, Image.Image) else Image.open(source)
    image.load()
    with suppress(Exception):  # a viewer ignores metadata that it cannot read
        image = image.transpose(UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    if image.mode.startswith(("I", "F")):
        levels, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        used = levels[np.isfinite(levels) & (levels != 65535)]
        low, high = (float(used.min()), float(used.max())) if used.size else (0, 0)
        is_full = (low >= 0 and white >= high >= low + white / 2) or (white > 1 and not (used % 257).any())
        if not stretches or is_full or low == high:  # if not, it is a scan that uses little of its range
            low, high = 0, max(white, float(np.nan_to_num(levels).max()))
        shares = np.nan_to_num((levels - low) / (high - low)).clip(0, 1)
        image = Image.fromarray((255 * shares).round().astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(OSError, ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def pixels_of(image: Image.Image, encoder: dict[str, Any]) -> np.ndarray:
    """`[3, height, width]`: resized, cropped in the middle and standardised."""
    size = encoder["resize"]
    if isinstance(size, int):  # that of the shorter side
        size = [int(size * side / min(image.size)) for side in (image.height, image.width)]
    if encoder["resized_by"] == "torch":
        pixels = resized_as_by_torch(np.asarray(image).transpose(2, 0, 1), size, encoder["filter"])
    else:
        pixels = np.asarray(image.resize((size[1], size[0]), encoder["filter"])).transpose(2, 0, 1)
    (height, width), half = encoder["crop"], round if encoder["crop_rounds"] else int
    top, left = half((size[0] - height) / 2), half((size[1] - width) / 2)
    pixels = pixels[:, top : top + height, left : left + width].T / 255
    return ((pixels - encoder["mean"]) / encoder["std"]).T.astype("f")


def resized_as_by_torch(pixels: np.ndarray, size: list[int], resampling: int) -> np.ndarray:
    """torch keeps a filter's weights in 16 bits. That moves a few pixels by one level, and the answer too."""
    is_cubic = resampling == Image.Resampling.BICUBIC
    for length in reversed(size):  # along the rows, and then along the columns
        scale = pixels.shape[2] / length
        centres = scale * (np.arange(length)[:, None] + 0.5)
        x = abs(np.arange(pixels.shape[2]) + 0.5 - centres) / max(scale, 1)
        cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2))
        weights = cubic if is_cubic else (1 - x).clip(0)
        weights /= weights.sum(1, keepdims=True)
        one = 2 ** min(22, int(np.log2((2**15 - 0.5) / weights.max())))
        whole = np.trunc(weights * one + np.copysign(0.5, weights))
        pixels = np.floor(pixels @ whole.T / one + 0.5).clip(0, 255).transpose(0, 2, 1)
    return pixels
