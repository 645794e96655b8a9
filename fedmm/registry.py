"""Every pluggable part by name. Nothing is imported until it is chosen, so listing them is instant."""

from importlib import import_module
from importlib.resources import files
from typing import Any

from fedmm.data.index import DATASETS, PARTITIONS
from fedmm.errors import suggestion

# kind -> name -> (module:class, with a leading dot inside fedmm, summary)
PARTS: dict[str, dict[str, tuple[str, str]]] = {
    "method": {
        "fedmvp": (".baselines.multimodal.fedmvp:FedMVP", "a joint encoder taught by frozen ViT and BERT"),
        "fedvit": (".baselines.multimodal.fedvit:FedViT", "a fine-tuned ViT, on the images alone"),
        "fedbert": (".baselines.multimodal.fedbert:FedBERT", "a fine-tuned BERT, on the texts alone"),
        "fedclip": (".baselines.multimodal.fedclip:FedCLIP", "ViT and BERT, aligned and then fine-tuned"),
        "fedvilt": (".baselines.multimodal.fedvilt:FedViLT", "ViLT, fine-tuned on each modality and on both"),
        "mmfed": (".baselines.multimodal.mmfed:MMFed", "co-attention, meta-learned for personalisation"),
        "missing_prompts": (
            ".baselines.multimodal.missing_prompts:MissingPrompts",
            "a frozen ViLT with a prompt for each kind of gap",
        ),
        "prompt_tuning": (
            ".baselines.multimodal.prompt_tuning:PromptTuning",
            "learned input tokens for a frozen ViT and BERT",
        ),
        "prefix_tuning": (
            ".baselines.multimodal.prefix_tuning:PrefixTuning",
            "learned keys and values for a frozen ViT and BERT",
        ),
        "lora": (".baselines.multimodal.lora:Lora", "low-rank adapters on a frozen ViT and BERT, or ViLT"),
    },
    "dataset": DATASETS,
    "generator": {
        "diffusion": (".generators.diffusion:Diffusion", "images: Stable Diffusion 1.5, or any pipeline"),
        "sd_turbo": (".generators.diffusion:SdTurbo", "images: diffusion, set for few-step SD-Turbo"),
        "sdxl": (".generators.diffusion:Sdxl", "images: diffusion, set for Stable Diffusion XL"),
        "blip": (".generators.blip:Blip", "texts: BLIP's answers and caption"),
        "retrieval": (
            ".generators.retrieval:Retrieval",
            "either: from the client's nearest row of the label",
        ),
        "placeholder": (".generators.placeholder:Placeholder", "either: masked noise or dummy sentence"),
        "drop": (".generators.drop:Drop", "either: leave the training row out"),
    },
    "partition": PARTITIONS,
    "aggregator": {
        "fedavg": (".federation.aggregator:FedAvg", "the mean, weighted by rows or equally"),
        "fedprox": (".federation.fedprox:FedProx", "FedAvg, with clients pulled towards the broadcast model"),
        "fedavgm": (".federation.server_optimisers:FedAvgM", "FedAvg with momentum on the server"),
        "fedadam": (".federation.server_optimisers:FedAdam", "Adam on the server"),
        "fedyogi": (".federation.server_optimisers:FedYogi", "Yogi on the server"),
        "cka": (".federation.cka:CkaGraph", "FedMVP's: weighted by similarity on a probe set"),
        "local": (".federation.references:LocalOnly", "a reference: every client trains alone"),
        "centralised": (".federation.references:Centralised", "a reference: all rows in one place"),
    },
    "schedule": {
        "constant": (".federation.schedules:Constant", "one rate throughout"),
        "cosine": (".federation.schedules:Cosine", "cosine decay over the rounds"),
        "warmup_cosine": (".federation.schedules:WarmupCosine", "FedMVP's: warm up, hold, then cosine"),
        "warmup_linear": (".federation.schedules:WarmupLinear", "warm up, then linear decay"),
    },
    "scenario": {
        "global": (".evaluation.scenarios:Global", "the aggregate, scored on the shared test set"),
        "personalised": (".evaluation.scenarios:Personalised", "each client's model, on labels like its own"),
    },
}


def find(kind: str, name: str) -> Any:
    """The class registered under `name`."""
    if name not in PARTS[kind]:
        raise ValueError(f"unknown {kind} '{name}'. {suggestion(name, PARTS[kind])}")
    module, attribute = PARTS[kind][name][0].split(":")
    return getattr(import_module(module, "fedmm"), attribute)


def presets() -> dict[str, str]:
    """Each packaged preset's YAML text. Its first line is a comment that sums it up."""
    return {
        file.name.removesuffix(".yaml"): file.read_text(encoding="utf-8")
        for file in sorted(files("fedmm.configs").iterdir(), key=lambda file: file.name)
        if file.name.endswith(".yaml")
    }
