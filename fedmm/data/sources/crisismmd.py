"""CrisisMMD 2.0 (Alam, Ofli and Imran, 2018): posts from seven disasters, which are its sites.

Links are removed from the posts. FedMultimodal reads the column `label_image`.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from html import unescape
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedmm.data.sources.indexed import IndexedDataset, Listed, first_in, none_of
from fedmm.options import Location
from fedmm.utils.errors import UserError

CLASSES = {
    "humanitarian": (
        *("not_humanitarian", "other_relevant_information", "rescue_volunteering_or_donation_effort"),
        *("infrastructure_and_utility_damage", "affected_individuals", "injured_or_dead_people"),
        *("vehicle_damage", "missing_or_found_people"),
    ),
    "informative": ("not_informative", "informative"),
}
SPLITS = {"train": "train", "dev": "validation", "test": "test"}
LINK = re.compile(r"\s*https?://\S+")


class CrisisMmd(IndexedDataset):
    class Options(IndexedDataset.Options):
        root: Location = Path("data/CrisisMMD_v2.0")
        task: Literal["humanitarian", "informative"] = Field(
            "humanitarian", description="Of 8 classes, or 2."
        )
        agreed: bool = Field(False, description="Only the posts whose picture and text have one label.")
        label: Literal["label", "label_image", "label_text"] = Field("label", description="Which column.")
        links: bool = Field(False, description="Keep the links in a text.")

    options: Options
    title, origin, folders = (
        "CrisisMMD 2.0",
        "https://crisisnlp.qcri.org/crisismmd",
        ("CrisisMMD_v2.0", "crisismmd"),
    )
    headline = "macro_f1"

    def _places(self, part: str) -> list[str]:
        """The inner archive unpacks into a folder, or two."""
        name = f"task_{self.options.task}_text_img_{'agreed_lab_' * self.options.agreed}{part}.tsv"
        return [name, f"crisismmd_datasplit*/{name}", f"crisismmd_datasplit*/*/{name}"]

    def lacking(self, folder: Path) -> Iterable[str]:
        tables = [self._places(part)[0] for part in SPLITS if not first_in(folder, *self._places(part))]
        return [*none_of(folder, ["data_image"]), *tables]

    def class_names(self, folder: Path) -> list[str]:
        names = CLASSES[self.options.task]
        if self.options.agreed:  # those files have fewer
            trained = {post[self.options.label] for post in self._posts(folder, "train")}
            held_out = {
                post[self.options.label] for part in ("dev", "test") for post in self._posts(folder, part)
            }
            names = tuple(name for name in names if name in trained | held_out)
        return [name.replace("_", " ") for name in names]

    def _posts(self, folder: Path, part: str) -> list[dict[str, str]]:
        path = first_in(folder, *self._places(part)) or folder
        with path.open(encoding="utf-8-sig", newline="\n") as file:  # a post's quotes are its own
            lines = (line.rstrip("\r\n").replace("\r", " ") for line in file)
            posts = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
        if not all(post.get(self.options.label) for post in posts):
            raise UserError(f"{path} has rows with no '{self.options.label}', which cannot be scored.")
        return posts

    def listing(self, folder: Path) -> Iterator[Listed]:
        names = self.class_names(folder)
        for part, split in SPLITS.items():
            for post in self._posts(folder, part):
                text = unescape(
                    post["tweet_text"] if self.options.links else LINK.sub("", post["tweet_text"])
                )
                label = names.index(post[self.options.label].replace("_", " "))
                name, picture = f"{part}/{post['image_id']}", folder / post["image"]
                yield Listed(name, picture, text, label, split, post["event_name"], post["tweet_id"])
