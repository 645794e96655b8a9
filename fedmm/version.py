"""Which fedmm this is."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

__version__ = "0.2.0"


@cache
def build() -> str:
    """The version and a digest of the source, since two checkouts of one version may compute differently."""
    package = Path(__file__).parent
    # In a clone these two lie beside the package, and once installed they lie inside it.
    folders = {f"{name}/": Path(str(files(f"fedmm.{name}"))) for name in ("baselines", "generators")}
    sources = {
        prefix + path.relative_to(folder).as_posix(): path
        for prefix, folder in {"": package, **folders}.items()
        for path in folder.rglob("*.py")
        if prefix or path.relative_to(folder).parts[0] != "configs"
    }
    digest = hashlib.sha256()
    for name in sorted(sources):
        digest.update(f"{name}\0{sources[name].read_text(encoding='utf-8')}\0".encode())
    return f"{__version__}+{digest.hexdigest()[:10]}"
