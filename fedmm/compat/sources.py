"""`fedmm.Source`: the contract, with the flags that the first release set before `load` and read after it."""

from typing import ClassVar

from fedmm.data.sources import base


class Source(base.Source):
    has_text: bool = True
    needs_sites: bool = False
    fedmvp_test_share: ClassVar[float]

    def contents(self, by_site: bool) -> base.Contents:
        self.needs_sites = by_site
        table, has_text, fraction = super().contents(by_site)
        fraction = self.fedmvp_test_share if self.options.split == "fedmvp" else fraction
        return base.Contents(table, has_text and self.has_text, fraction)
