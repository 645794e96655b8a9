"""Opening a Hugging Face dataset, without letting pandas guess what the cells of its CSV files mean."""

import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import datasets
import pyarrow
from datasets.utils.file_utils import xopen

from fedmm.data.tables.cells import key_of
from fedmm.data.tables.findings import Findings
from fedmm.data.tables.reading import NoHeader, read_sheet
from fedmm.utils.errors import UserError

# Each makes another entry in the library's cache than its guesses have.
AS_WRITTEN: dict[str, dict[str, Any]] = {
    "csv": {"converters": dict.fromkeys(range(1000), str), "na_filter": False},
    "imagefolder": {"metadata_filenames": ["metadata.csv", "metadata.jsonl", "metadata.parquet"]},
}


def open_dataset(root: str, subset: str | None, legacy: bool) -> dict[str, Any]:
    """Its splits, by name."""
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        if any((Path(root) / file).is_file() for file in ("dataset_dict.json", "state.json")):
            loaded = datasets.load_from_disk(root)
        else:
            loaded = _from_files(root, subset, legacy)
    except UserError:
        raise
    except Exception as error:  # its loaders, the hub's client and Arrow share no base class
        raise UserError(
            f"Cannot load the dataset {root}: {error.__cause__ or error}\n"
            "Set data.root to a hub id or a dataset's folder, and data.subset if it has several."
        ) from error
    parts = loaded if isinstance(loaded, dict) else {"train": loaded}
    return {str(name): part for name, part in parts.items()}


def _from_files(root: str, subset: str | None, legacy: bool) -> Any:
    path, _, commit = (root, "", "") if Path(root).is_dir() else root.partition("@")
    builder_for = partial(datasets.load_dataset_builder, path, subset, revision=commit or None)
    usual = cache(partial(datasets.load_dataset, path, subset, revision=commit or None))
    kind = builder_for().name if Path(root).is_dir() else next(iter(usual().values())).builder_name
    if legacy or kind not in AS_WRITTEN:
        return usual()
    builder = builder_for(**AS_WRITTEN[kind])
    if kind == "imagefolder":  # it has no option for this
        builder._read_metadata = partial(_read_metadata, builder._read_metadata)
    builder.download_and_prepare()
    return builder.as_dataset()


def _read_metadata(usual: Any, file: str, metadata_ext: str = "") -> Iterator[Any]:
    if metadata_ext != ".csv":
        yield from usual(file, metadata_ext)
        return
    with tempfile.TemporaryDirectory() as folder, xopen(file, "rb") as stored:  # it may be in an archive
        (copy := Path(folder, "metadata.csv")).write_bytes(stored.read())
        try:
            sheet = read_sheet(copy, lambda keys: any(key.endswith("file_name") for key in keys))
        except NoHeader:
            raise UserError(f"{file} has no header with the column 'file_name'.") from None
        findings = Findings(Path(file))
        lines = [line for line in sheet.lines(findings) if not line.is_blank]
    findings.settle()
    columns = {}
    for place, name in enumerate(sheet.header):
        cells, is_path = [line.cells[place] or "" for line in lines], key_of(name).endswith("file_name")
        if is_path:
            columns[key_of(name)] = [cell.strip() or None for cell in cells]
        elif name:
            columns[name] = cells
    yield pyarrow.table(columns, pyarrow.schema(dict.fromkeys(columns, pyarrow.string())))
