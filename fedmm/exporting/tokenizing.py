"""Any model's tokenizer as one of the tokenizers library, with what the predictor does before it."""

import re
import string
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

# Where the characters lie that CLIP replaces: controls, quotes, ligatures and wide forms.
REPAIRED = (*range(0x300), *range(0x2000, 0x2070), 0x3000, *range(0xFB00, 0xFB07), *range(0xFEFF, 0x10000))


def of_transformers(tokenizer: Any) -> Tokenizer:
    if not hasattr(tokenizer, "backend_tokenizer"):
        return _of_siglip(tokenizer)
    copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy


def _of_siglip(tokenizer: Any) -> Tokenizer:
    """It drops the punctuation, and hands the rest to SentencePiece."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    stored = ModelProto.FromString(tokenizer.sp_model.serialized_model_proto())
    pieces = [(each.piece, each.score) for each in stored.pieces]
    built = Tokenizer(models.Unigram(pieces, tokenizer.sp_model.unk_id()))
    built.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(f"[{re.escape(string.punctuation)}]"), ""),
            normalizers.Precompiled(stored.normalizer_spec.precompiled_charsmap),
            normalizers.Replace(Regex(r"\s+"), " "),
            normalizers.Strip(),
        ]
    )
    built.pre_tokenizer = pre_tokenizers.Metaspace()
    return built


def of_open_clip() -> tuple[Tokenizer, dict[str, str]]:
    """With the characters that are replaced first."""
    from open_clip.tokenizer import SimpleTokenizer

    original = SimpleTokenizer()
    merges = sorted(original.bpe_ranks, key=original.bpe_ranks.get)
    built = Tokenizer(models.BPE(original.encoder, merges, end_of_word_suffix="</w>"))
    built.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(original.pat.pattern), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    cleaned = {each: original.clean_fn(f"0{each}0")[1:-1] for each in map(chr, REPAIRED)}
    return built, {each: own for each, own in cleaned.items() if own != each.lower()}
