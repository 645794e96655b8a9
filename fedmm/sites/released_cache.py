"""Version 0.1 kept a site's noised files in its cache. They are entered in the ledger, as they were spent."""

import time
import uuid
from dataclasses import replace

from fedmm.assembly.privacy import guarantee_for
from fedmm.data.federated import FederatedData
from fedmm.federation.privacy.settings import Privacy
from fedmm.method import BaseMethod
from fedmm.runs.ledger import Entry, Ledger, Release
from fedmm.runs.marks import Marks
from fedmm.runs.opening import digest_tensors
from fedmm.sites.account import series_terms
from fedmm.sites.contributions import Contribution
from fedmm.sites.plan import Plan
from fedmm.sites.site import named_by_content
from fedmm.utils.cache import CacheFolder
from fedmm.utils.hashing import digest


def enter_cached_files(plan: Plan, method: BaseMethod, data: FederatedData) -> None:
    """They are found by the rows that they were made of: then, with or without those now held out."""
    cache, ledger = CacheFolder(plan.config.cache_dir, "contributions"), Ledger()
    if not cache.path.is_dir():
        return
    guarantee = guarantee_for(plan.config, method, 1)
    assert guarantee
    for rows in (data.train, [*data.train, *data.test]):
        folder = cache.path / digest(sorted(row.id for row in named_by_content(rows)))
        for path in sorted(folder.glob("*.safetensors")):
            file = Contribution.read(path)
            terms = file.about.terms
            then = Privacy(epsilon=terms["privacy.epsilon"], delta=terms["privacy.delta"])
            entry = Entry(
                id=digest_tensors(file.sums),
                site=uuid.uuid4().hex,
                date=time.strftime("%Y-%m-%d", time.localtime(path.stat().st_mtime)),
                terms=series_terms(terms, method, None),
                classes=terms["classes"],
                rows=len(rows),
                cost=replace(guarantee, settings=then).budget,
            )
            with ledger.lock():
                if not ledger.path_of(entry).exists():
                    ledger.add(Release(entry, Marks.of(rows, rows), method.migrated_sums(file.sums)))
