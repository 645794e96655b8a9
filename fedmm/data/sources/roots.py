"""Finding a dataset under `data.root`, and fetching it when asked to."""

from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from fedmm.utils.console import say
from fedmm.utils.errors import UserError

COOP = "https://github.com/KaiyangZhou/CoOp/blob/main/DATASETS.md"


def best_folder(root: Path, names: Sequence[str], lacking: Callable[[Path], dict[str, str]]) -> Path:
    """Of the root's folders with one of the dataset's usual `names`, and the root, the most complete."""
    inner = [root / name for name in names if (root / name).is_dir()]
    return min([*inner, root], key=lambda folder: len(lacking(folder)))


def wrong_root(
    folder: Path, title: str, lacking: dict[str, str], advice: str, key: str = "root"
) -> UserError:
    listing = "".join(f"\n  {path}  (from {url})" for path, url in lacking.items())
    return UserError(f"{folder} does not hold {title}. Set data.{key} to a folder with:{listing}{advice}")


def download(torchvision_name: str, root: Path, is_there: Callable[[], bool]) -> None:
    """Have torchvision fetch and unpack a dataset into its own folder under the root."""
    import torchvision

    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"):  # every process of a launch comes here
            if not is_there():
                say(f"Downloading {torchvision_name} into {root}.")
                getattr(torchvision.datasets, torchvision_name)(str(root), download=True)
    except (OSError, RuntimeError, HTTPException) as error:
        raise UserError(
            f"Cannot download {torchvision_name} into {root}: {error}. Try again, or fetch it by hand: "
            "with data.download=false the files that it needs are listed."
        ) from error
