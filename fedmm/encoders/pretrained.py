"""Pretrained models, by hub id or folder, pinned to the revision that keys what they compute."""

import gc
import json
import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError

from fedmm.encoders import hub_cache, hub_errors
from fedmm.utils.console import shows_bars
from fedmm.utils.errors import UnsuitableModel, UserError, first_few
from fedmm.utils.files import folder_digest
from fedmm.utils.hashing import own_random_state

Pooling = Literal["own", "pooler"]
LOADING = {"USE_HUB_KERNELS": "0", "DISABLE_SAFETENSORS_CONVERSION": "1"}


class NoSuchFile(UnsuitableModel):
    """The hub answered that the file does not exist, which says more than a failed download."""


class Pretrained:
    def __init__(
        self, name: str, setting: str, index_file: str = "config.json", cache_dir: Path | None = None
    ) -> None:
        """`name` is a folder, a hub id, or `id@commit`. `setting` is its config key, for messages."""
        self.name, self.setting, self.index_file, self.cache_dir = name, setting, index_file, cache_dir
        self.is_folder = Path(name).is_dir()
        self.location, _, self.wanted = (name, "", "") if self.is_folder else name.partition("@")
        self.lower_case = False  # whether texts are lower-cased before its tokenizer reads them

    @cached_property
    def revision(self) -> str:
        """The hub commit, or a digest of the folder's files. No weights are downloaded for it."""
        if self.is_folder:
            self.file(self.index_file)
            return folder_digest(Path(self.name), self.cache_dir)
        return self._snapshot.name

    @cached_property
    def _snapshot(self) -> Path:
        """The hub cache's folder for the commit."""
        return self._download(self.index_file, self.wanted or None).parent

    def _download(self, name: str, revision: str | None) -> Path:
        try:
            return Path(hf_hub_download(self.location, name, revision=revision))
        except Exception as error:  # a proxy's errors and the downloader's are no OSError
            what = "it" if name == self.index_file else f"its {name}"
            unserved = f"it is not a folder, and the Hugging Face hub does not serve {what}"
            if hub_errors.says_no_file(error):
                raise self.refusal(unserved, NoSuchFile) from error
            if hub_errors.says_no_model(error):
                raise self.refusal(f"{unserved} (a private model needs `hf auth login`)") from error
            raise self._failed_download(what, hub_errors.obstacle(error)) from error

    def _failed_download(self, what: str, cause: str) -> UserError:
        return UnsuitableModel(
            f"Cannot use the model '{self.name}': it is not a folder, and asking the Hugging Face hub for "
            f"{what} failed: {cause}. Set {self.setting} to the model's folder if you have one."
        )

    def file(self, name: str) -> Path:
        if not self.is_folder:
            return self._download(name, self.revision)
        if not Path(self.name, name).is_file():
            raise self.refusal(f"the folder has no {name}")
        return Path(self.name, name)

    def has(self, name: str) -> bool:
        """It raises if the hub cannot say, since a guess would give other features at the same revision."""
        if self.is_folder:
            return Path(self.name, name).is_file()
        if hub_cache.is_noted_absent(self._snapshot, name):
            return False
        try:
            return self.file(name).is_file()
        except NoSuchFile:
            hub_cache.note_absent(self._snapshot, name)
            return False

    def exists(self) -> bool:
        """Whether it has its index file. As `has`, it raises if the hub cannot say."""
        try:
            return self.has(self.index_file)
        except NoSuchFile:
            return False

    @property
    def is_cached(self) -> bool:
        """Whether its index file was downloaded before."""
        return not self.is_folder and hub_cache.is_cached(self.location, self.index_file, self.wanted or None)

    def json(self, name: str) -> Any:
        try:
            return json.loads(self.file(name).read_bytes())
        except ValueError as error:
            raise self.refusal(f"its {name} is damaged") from error

    @property
    def model_type(self) -> str | None:
        """As its config.json has it, even if transformers does not know the kind."""
        return self.json("config.json").get("model_type")

    def describe(self) -> dict[str, Any]:
        case = {"lower_case": True} if self.lower_case else {}
        return {"name": self.name, "revision": self.revision, **case}

    def load(self, loader: Any, **arguments: Any) -> Any:
        """Call `loader.from_pretrained`: for a config, a processor, a tokenizer or a pipeline."""
        if self.is_folder:
            self.file(self.index_file)
        pinned = {} if self.is_folder else {"revision": self.revision}
        try:
            # Loading happens on demand, and must not shift anyone's draws.
            with own_random_state(), _loading():
                return loader.from_pretrained(self.location, **pinned, **arguments)
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            if not self.is_folder and (cause := hub_errors.known_obstacle(error)):
                raise self._failed_download("one of its files", cause) from error
            raise self.refusal(str(error).strip().splitlines()[0].rstrip(".")) from error

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        return self.load(AutoConfig)

    @cached_property
    def processor(self) -> Any:
        from transformers import AutoImageProcessor

        return self.load(AutoImageProcessor)

    def load_tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        tokenizer = self.load(AutoTokenizer)
        if tokenizer.pad_token is None and tokenizer.eos_token is not None:  # as with causal models
            tokenizer.pad_token = tokenizer.eos_token
        # Given a folder with no vocabulary, transformers builds a tokenizer that knows no words.
        if len(tokenizer) <= len(tokenizer.all_special_tokens) or tokenizer.pad_token is None:
            raise self.refusal("it has no tokenizer with a vocabulary and a padding token")
        return tokenizer

    @property
    def weights_policy(self) -> dict[str, bool]:
        # A folder may have been sent to the user, so it is never unpickled.
        return {"use_safetensors": True} if self.is_folder else {}

    def load_frozen(
        self, loader: Any, device: torch.device, optional: Collection[str] = (), **arguments: Any
    ) -> tuple[Any, set[str]]:
        """A frozen transformers model, and which of its `optional` submodules came without weights."""
        from transformers import logging

        self._refuse_pickles()
        verbosity, arguments = logging.get_verbosity(), {"dtype": torch.float32, **arguments}
        logging.set_verbosity_error()  # what its load report would say is checked below
        try:
            model, report = self.load(loader, output_loading_info=True, **arguments, **self.weights_policy)
        finally:
            logging.set_verbosity(verbosity)
        absent = sorted(report["missing_keys"])
        if random := [key for key in absent if key.split(".")[0] not in optional]:
            raise self.refusal(f"it has no weights for {first_few(random)}, which would be random")
        return model.requires_grad_(False).eval().to(device), {key.split(".")[0] for key in absent}

    def _refuse_pickles(self) -> None:
        folder = Path(self.name)
        if (
            self.is_folder
            and any(folder.glob("pytorch_model*.bin"))
            and not any(folder.glob("*.safetensors"))
        ):
            kind = next(filter(str.isidentifier, self.config.architectures or ()), "AutoModel")
            convert = f"import sys, transformers; transformers.{kind}.from_pretrained(sys.argv[1])"
            raise UnsuitableModel(
                f"Cannot use the model '{self.name}' ({self.setting}): its weights are a pickle, which fedmm "
                "never opens. If you trust it, add a safetensors copy to the folder with:\n"
                f"  python -c '{convert}.save_pretrained(sys.argv[1])' {shlex.quote(self.name)}"
            )

    @contextmanager
    def trying(self, cause: str) -> Iterator[None]:
        """Around a trial of an unknown architecture, which can fail in any way. It shifts nobody's draws."""
        try:
            with own_random_state():
                yield
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            detail = str(error).strip().partition("\n")[0][:120]
            raise self.refusal(f"{cause} ({type(error).__name__}: {detail})") from error

    def refusal(self, cause: str, kind: type[UserError] = UnsuitableModel) -> UserError:
        return kind(
            f"Cannot use the model '{self.name}': {cause}. "
            f"Set {self.setting} to the hub id or the folder of a suitable model."
        )


@contextmanager
def _loading() -> Iterator[None]:
    """Left alone, transformers asks the hub for kernels on a GPU, and for a converted copy of a .bin file."""
    from transformers import logging

    with ExitStack() as undo:
        for name in LOADING.keys() - os.environ.keys():
            os.environ[name] = LOADING[name]
            undo.callback(os.environ.pop, name, None)
        if not shows_bars() and logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            undo.callback(logging.enable_progress_bar)
        yield


def unload(owner: object, *attributes: str) -> None:
    """Forget the models that `owner` keeps in cached properties, and give their memory back."""
    if loaded := vars(owner).keys() & set(attributes):
        for name in loaded:
            delattr(owner, name)
        gc.collect()
        torch.cuda.empty_cache()


class ShapeOnlyModel(Pretrained):
    """A model's shapes, from its config alone. Its tensors are left unset, which costs little."""

    def load_frozen(
        self, loader: Any, device: torch.device, optional: Collection[str] = (), **arguments: Any
    ) -> tuple[Any, set[str]]:
        from transformers.initialization import no_init_weights

        with self.trying("the method cannot build it"), no_init_weights():
            return loader.from_config(self.config).requires_grad_(False).eval().to(device), set()
