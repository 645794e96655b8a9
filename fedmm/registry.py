"""Every pluggable part by name. Nothing is imported until it is chosen, so listing them is instant."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from fedmm.utils.errors import suggestion

# kind -> name -> (module:class, with a leading dot inside fedmm, summary)
PARTS: dict[str, dict[str, tuple[str, str]]] = {
    "method": {
        "gaussian": (".baselines.multimodal.gaussian:Gaussian", "a closed-form head, in one round"),
        "linear": (".baselines.multimodal.linear:Linear", "a linear probe on frozen features"),
        "fedmvp": (".baselines.multimodal.fedmvp:FedMVP", "a joint encoder taught by frozen ViT and BERT"),
        "fedvit": (".baselines.multimodal.fedvit:FedViT", "a fine-tuned ViT, on the images alone"),
        "fedbert": (".baselines.multimodal.fedbert:FedBERT", "a fine-tuned BERT, on the texts alone"),
        "fedclip": (".baselines.multimodal.fedclip:FedCLIP", "ViT and BERT, aligned and then fine-tuned"),
        "fedvilt": (".baselines.multimodal.fedvilt:FedViLT", "ViLT, fine-tuned on each modality and on both"),
        "mmfed": (".baselines.multimodal.mmfed:MMFed", "co-attention, meta-learned for personalisation"),
        "missing_prompts": (
            ".baselines.multimodal.missing_prompts:MissingPrompts",
            "a frozen ViLT or CLIP with a prompt for each kind of gap",
        ),
        "fedprime": (
            ".baselines.multimodal.fedprime:FedPrime",
            "two pools of prompts, one matched on the server",
        ),
        "fedmultimodal": (
            ".baselines.multimodal.fedmultimodal:FedMultimodal",
            "attention over frozen features",
        ),
        "pmcmfl": (".baselines.multimodal.pmcmfl:PmcmFL", "class prototypes stand in for a missing modality"),
        "prompt_tuning": (".baselines.multimodal.prompt_tuning:PromptTuning", "learned input tokens"),
        "prefix_tuning": (".baselines.multimodal.prefix_tuning:PrefixTuning", "learned keys and values"),
        "lora": (".baselines.multimodal.lora:Lora", "low-rank adapters on a frozen ViT and BERT, or ViLT"),
        "zeroshot": (".baselines.prompts.zeroshot:ZeroShot", "CLIP with hand-written prompts; no training"),
        "promptfl": (".baselines.prompts.promptfl:PromptFL", "CoOp's learned context, averaged"),
        "cocoop": (".baselines.prompts.cocoop:CoCoOp", "a context shifted for each image"),
        "plot": (".baselines.prompts.plot:Plot", "prompts matched to patches by optimal transport"),
        "proda": (".baselines.prompts.proda:ProDA", "a distribution of prompts"),
        "prograd": (".baselines.prompts.prograd:ProGrad", "steps that do not conflict with zero-shot CLIP"),
        "promptsrc": (
            ".baselines.prompts.promptsrc:PromptSRC",
            "deep prompts, held close to the frozen CLIP",
        ),
        "kgcoop": (".baselines.prompts.kgcoop:KgCoOp", "a context held close to the hand-written prompt"),
        "fedotp": (".baselines.prompts.fedotp:FedOTP", "a global and a local prompt; partial transport"),
        "lpt": (".baselines.prompts.lpt:LPT", "the empirical study's text prompt"),
        "vpt": (".baselines.prompts.vpt:VPT", "the empirical study's deep visual prompts"),
        "vlpt": (".baselines.prompts.vlpt:VLPT", "the empirical study's text and visual prompts"),
        "fedtpg": (".baselines.prompts.fedtpg:FedTPG", "a context generated from the class names"),
        "bpl": (".baselines.prompts.bpl:BPL", "a context with a learned random shift"),
        "maple": (".baselines.prompts.maple:MaPLe", "deep text prompts, projected into the ViT"),
        "fedpgp": (".baselines.prompts.fedpgp:FedPGP", "a global context, and a low-rank local term"),
        "promptfolio": (".baselines.prompts.promptfolio:PromptFolio", "a mix of a global and a local prompt"),
    },
    "dataset": {
        "cub200": (".data.sources.cub200:Cub200", "CUB-200-2011 birds, ten captions an image"),
        "flowers102": (".data.sources.flowers102:Flowers102", "Oxford Flowers-102, ten captions an image"),
        "mmimdb": (".data.sources.mmimdb:MmImdb", "MM-IMDb posters and plots, 23 genres, several a film"),
        "upmc_food101": (".data.sources.upmc_food101:UpmcFood101", "UPMC Food-101 dishes and page titles"),
        "hateful_memes": (".data.sources.hateful_memes:HatefulMemes", "Hateful Memes, a binary task"),
        "crisismmd": (".data.sources.crisismmd:CrisisMmd", "CrisisMMD posts; its seven events are sites"),
        "caltech101": (".data.sources.benchmarks:Downloadable", "Caltech-101 objects"),
        "dtd": (".data.sources.benchmarks:Downloadable", "Describable Textures"),
        "fgvc_aircraft": (".data.sources.benchmarks:Downloadable", "FGVC-Aircraft variants"),
        "food101": (".data.sources.benchmarks:Downloadable", "Food-101 dishes"),
        "stanford_cars": (".data.sources.benchmarks:Downloadable", "Stanford Cars"),
        "oxford_pets": (".data.sources.benchmarks:Downloadable", "Oxford-IIIT Pets"),
        "ucf101": (".data.sources.benchmarks:Downloadable", "UCF-101 actions, each video's middle frame"),
        "tiny_imagenet": (".data.sources.benchmarks:Downloadable", "Tiny-ImageNet, 200 classes"),
        "imagenet": (".data.sources.benchmarks:Downloadable", "ImageNet, 1,000 classes"),
        "imagenet_a": (".data.sources.benchmarks:ShiftedImageNet", "train on ImageNet, test on ImageNet-A"),
        "imagenet_r": (".data.sources.benchmarks:ShiftedImageNet", "train on ImageNet, test on ImageNet-R"),
        "imagenet_sketch": (
            ".data.sources.benchmarks:ShiftedImageNet",
            "train on ImageNet, test on sketches",
        ),
        "cifar100": (".data.sources.benchmarks:Cifar100", "CIFAR-100"),
        "domainnet": (".data.sources.benchmarks:MultiDomain", "DomainNet, six domains"),
        "office_home": (".data.sources.benchmarks:MultiDomain", "Office-Home, four domains"),
        "office31": (".data.sources.benchmarks:MultiDomain", "Office-31, three domains"),
        "table": (".data.sources.table:Table", "your CSV, TSV, Excel, JSON Lines or Parquet table"),
        "folder": (".data.sources.class_folders:Folder", "your pictures, in a folder a class"),
        "domains": (".data.sources.class_folders:Domains", "your pictures, in <domain>/<class>/ folders"),
        "hub": (".data.sources.hub:Hub", "any Hugging Face dataset, by id or folder"),
        "demo": (".data.sources.demo:Demo", "synthetic shapes, drawn and described by code"),
    },
    "generator": {
        "diffusion": (".generators.diffusion:Diffusion", "images: Stable Diffusion 1.5, or any pipeline"),
        "sd_turbo": (".generators.diffusion:SdTurbo", "images: diffusion, set for few-step SD-Turbo"),
        "sdxl": (".generators.diffusion:Sdxl", "images: diffusion, set for Stable Diffusion XL"),
        "blip": (".generators.blip:Blip", "texts: BLIP's answers and caption"),
        "search": (".generators.search:Search", "images: the best match in a folder of unlabelled ones"),
        "retrieval": (".generators.retrieval:Retrieval", "either: the client's nearest row of the label"),
        "placeholder": (".generators.placeholder:Placeholder", "either: masked noise or dummy sentence"),
        "drop": (".generators.drop:Drop", "either: leave the training row out"),
    },
    "partition": {
        "iid": (".data.partitions:Iid", "equal random shares"),
        "dirichlet": (".data.partitions:Dirichlet", "label skew, stronger as alpha falls"),
        "shards": (".data.partitions:Shards", "rows sorted by label, cut into shards and dealt out"),
        "column": (".data.partitions:Column", "each site of a table is a client"),
        "domain": (".data.partitions:Domain", "one domain a client; with alpha, label skew within it"),
    },
    "aggregator": {
        "fedavg": (".federation.aggregators.base:FedAvg", "the mean, weighted by rows or equally"),
        "fedprox": (
            ".federation.aggregators.fedprox:FedProx",
            "FedAvg, with clients pulled towards the broadcast",
        ),
        "fedavgm": (".federation.aggregators.server_optimisers:FedAvgM", "momentum on the server"),
        "fedadam": (".federation.aggregators.server_optimisers:FedAdam", "Adam on the server"),
        "fedyogi": (".federation.aggregators.server_optimisers:FedYogi", "Yogi on the server"),
        "cka": (".federation.aggregators.cka:CkaGraph", "FedMVP's: weighted by similarity on a probe set"),
        "local": (".federation.aggregators.references:LocalOnly", "a reference: every client trains alone"),
        "centralised": (
            ".federation.aggregators.references:Centralised",
            "a reference: all rows in one place",
        ),
    },
    "schedule": {
        "constant": (".federation.schedules:Constant", "one rate throughout"),
        "cosine": (".federation.schedules:Cosine", "cosine decay over the rounds"),
        "warmup_cosine": (".federation.schedules:WarmupCosine", "FedMVP's: warm up, hold, then cosine"),
        "warmup_linear": (".federation.schedules:WarmupLinear", "warm up, then linear decay"),
        "near_constant": (".federation.schedules:NearConstant", "what FLIP's released code does"),
    },
    "scenario": {
        "global": (".evaluation.scenarios:Global", "the aggregate, scored on the shared test set"),
        "personalised": (".evaluation.personalised:Personalised", "each client's model, on its own labels"),
        "base_to_novel": (".evaluation.base_to_novel:BaseToNovel", "train on half the classes, score both"),
    },
}

CONTRACTS = {
    "method": ".method:BaseMethod",
    "dataset": ".data.sources.base:Source",
    "generator": ".completion.generator:Generator",
    "partition": ".data.partitions:Partition",
    "aggregator": ".federation.aggregators.base:Aggregator",
    "schedule": ".federation.schedules:Schedule",
    "scenario": ".evaluation.scenarios:Scenario",
}
# The engine calls none of these, so a plug-in that has one would train something else than its author meant.
REMOVED_HOOKS = {
    "method": {
        **dict.fromkeys(("begin_round", "begin_client", "meet_client"), "Use enter_round(context)"),
        "stacks": "Set vectorises",
        "stack_size": "Define max_vectorised",
        "short_run_defaults": "Give those values as the defaults of its Options and in optim_defaults",
    },
    "aggregator": {
        "regularise": "Add the term to a method's loss, or use fedprox",
        "probe": "Use the aggregator cka, with aggregator.probe",
        "stays_on_client": "Define the method's is_private, or use the aggregator local",
        "pools_rows": "Use the aggregator centralised",
        "values_sent": "Take it out: a run counts what is sent",
    },
    "dataset": {
        "has_text": "Leave `texts` out of the records of a dataset that has none",
        "needs_sites": "Give every record its `site`",
    },
}
_CHECK_IMPORT: ContextVar[Callable[[str], None]] = ContextVar("check_import", default=lambda path: None)


@contextmanager
def checking_imports(check: Callable[[str], None]) -> Iterator[None]:
    """Inside the block, `check` sees each `module:Class` before it is imported, and may raise."""
    token = _CHECK_IMPORT.set(check)
    try:
        yield
    finally:
        _CHECK_IMPORT.reset(token)


def parts(kind: str) -> dict[str, tuple[str, str]]:
    """Ours, and then those of other installed packages, which cannot take one of our names."""
    return PARTS[kind] | {name: part for name, part in _installed(kind).items() if name not in PARTS[kind]}


@cache
def _installed(kind: str) -> dict[str, tuple[str, str]]:
    found = entry_points(group=f"fedmm.{kind}s")
    return {each.name: (each.value, f"from {each.dist.name if each.dist else each.value}") for each in found}


def find(kind: str, name: str) -> Any:
    """The class that is registered as `name`, or that `name` gives as `module:Class`."""
    if name in PARTS[kind]:
        return load(PARTS[kind][name][0])
    known = parts(kind)
    if name in known:
        return _plug_in(kind, known[name][0])
    if ":" not in name:
        raise ValueError(f"unknown {kind} '{name}'. {suggestion(name, known)} Or give module:Class.")
    _CHECK_IMPORT.get()(name)
    return _plug_in(kind, name)


def load(path: str) -> Any:
    module, attribute = path.split(":")
    return getattr(import_module(module, "fedmm"), attribute)


def _plug_in(kind: str, path: str) -> Any:
    module, _, attribute = path.partition(":")
    if not all(word.isidentifier() for word in (*module.split("."), attribute)) or module.endswith(".py"):
        raise ValueError(f"'{path}' is not an import path. For the class Mine in mine.py, write mine:Mine.")
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.append(here)  # last, so that a stray file cannot stand in for a library
    try:
        found = getattr(import_module(module), attribute, None)
    except ImportError as error:
        raise ValueError(
            f"cannot import {path} ({error}). Run in its folder, install it, or set PYTHONPATH."
        ) from error
    contract = load(CONTRACTS[kind])
    if not (isinstance(found, type) and issubclass(found, contract)):
        public = contract.__name__.removeprefix("Base")
        raise ValueError(f"{module} has no {kind} named {attribute}. Name a subclass of {public}.")
    for hook, remedy in REMOVED_HOOKS.get(kind, {}).items():
        if hasattr(found, hook):
            raise ValueError(f"{path} has `{hook}`, which fedmm no longer uses. {remedy}.")
    for parent in found.__bases__:
        if issubclass(parent, contract) and not issubclass(found.Options, parent.Options):  # type: ignore[attr-defined]
            raise ValueError(f"{attribute}.Options must be a subclass of {parent.__name__}.Options.")
    if inspect.isabstract(found):
        raise ValueError(f"{path} must define {', '.join(sorted(vars(found)['__abstractmethods__']))}.")
    return found


@cache
def presets() -> dict[str, str]:
    """Each packaged preset's YAML text. Its first line is a comment that sums it up."""
    return _texts(files("fedmm.configs"))


def suites() -> dict[str, str]:
    """The same for suites, whose first line is their title."""
    return _texts(files("fedmm.configs") / "suites")


def _texts(folder: Traversable) -> dict[str, str]:
    found = (file for file in folder.iterdir() if file.name.endswith(".yaml"))
    return dict(sorted((file.name.removesuffix(".yaml"), file.read_text(encoding="utf-8")) for file in found))
