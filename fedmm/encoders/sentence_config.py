"""What a sentence-transformers checkpoint does after its transformer."""

import re
from dataclasses import dataclass
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedmm.encoders.pretrained import Pretrained, ShapeOnlyModel

PROMPTS_FILE = "config_sentence_transformers.json"
# These were trained with a prefix that only their model cards name. They advise this one for features.
E5, E5_PREFIX = re.compile(r"\be5-(small|base|large)\b(?!-instruct)"), "query: "


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return normalize(vectors, dim=-1)


@dataclass(frozen=True)
class SentenceConfig:
    source: Pretrained
    pool: str
    length: int | None  # the most tokens that it was trained to read
    later: list[tuple[str, dict[str, Any] | None]]  # the folder of each Dense and its config; None normalises

    @classmethod
    def of(cls, source: Pretrained) -> "SentenceConfig | None":
        if not source.has("modules.json"):
            return None
        with source.trying("its sentence-transformers files are damaged"):
            modules = [
                (each["type"].rpartition(".")[2], each["path"]) for each in source.json("modules.json")
            ]
            kinds = [kind for kind, _ in modules]
            if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
                raise source.refusal(f"fedmm cannot follow its modules, {', '.join(kinds)}")
            pooling = source.json(f"{modules[1][1]}/config.json")
            flags = (key for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on)
            named = (
                key.removeprefix("pooling_mode_").removesuffix("s").removesuffix("_token") for key in flags
            )
            has_length = source.has("sentence_bert_config.json")
            return cls(
                source,
                str(pooling.get("pooling_mode") or " and ".join(named)),
                source.json("sentence_bert_config.json").get("max_seq_length") if has_length else None,
                [
                    (path, source.json(f"{path}/config.json") if kind == "Dense" else None)
                    for kind, path in modules[2:]
                ],
            )

    @property
    def width(self) -> int | None:
        """Of the summary, if a layer changes it."""
        return next((dense["out_features"] for _, dense in reversed(self.later) if dense), None)

    @property
    def prefix(self) -> str:
        """What it expects before every text."""
        with self.source.trying("its sentence-transformers files are damaged"):
            declared = self.source.json(PROMPTS_FILE) if self.source.has(PROMPTS_FILE) else {}
            if declared.get("default_prompt_name"):
                return str(declared["prompts"][declared["default_prompt_name"]])
        return E5_PREFIX if E5.search(self.source.name.lower()) else ""

    def head(self) -> nn.Module:
        with self.source.trying("its sentence-transformers layers do not load"):
            layers = [self._dense(path, dense) if dense else Normalize() for path, dense in self.later]
        return nn.Sequential(*layers).requires_grad_(False)

    def _dense(self, path: str, config: dict[str, Any]) -> nn.Module:
        linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
        if not isinstance(self.source, ShapeOnlyModel):
            weights = load_file(self.source.file(f"{path}/model.safetensors"))
            linear.load_state_dict({name.removeprefix("linear."): value for name, value in weights.items()})
        activation = {"Tanh": nn.Tanh, "Identity": nn.Identity, "ReLU": nn.ReLU, "GELU": nn.GELU}
        return nn.Sequential(linear, activation[config["activation_function"].rpartition(".")[2]]())
