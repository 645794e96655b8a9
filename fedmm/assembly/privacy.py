"""From the `privacy` settings to a stage of the engine. Whatever would void the guarantee is refused."""

from collections import Counter

from fedmm import registry
from fedmm.config.schema import Config
from fedmm.data.rows import MODALITIES
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.masking import Masking
from fedmm.federation.privacy.masks import LEAST_SITES
from fedmm.federation.privacy.noise import Noise
from fedmm.federation.privacy.stages import ClientPrivacy, RowPrivacy
from fedmm.federation.sampling import sample_clients
from fedmm.federation.stages import UpdateStage
from fedmm.method import BaseMethod
from fedmm.options import build
from fedmm.utils.errors import NoGuarantee

UNSUITABLE_AGGREGATORS = {
    "cka": "it weighs each client by its update",
    "local": "it shares no model to protect",
    "centralised": "it pools the rows",
}


def check_privacy(config: Config, method: BaseMethod) -> None:
    if config.privacy.is_on and (reason := _obstacle(config, method)):
        raise NoGuarantee(f"privacy.unit={config.privacy.unit} cannot be guaranteed: {reason}.")


def _obstacle(config: Config, method: BaseMethod) -> str | None:
    name, aggregator = config.method.name, config.aggregator.name
    if aggregator in UNSUITABLE_AGGREGATORS or aggregator not in registry.PARTS["aggregator"]:
        cause = UNSUITABLE_AGGREGATORS.get(aggregator, "a plug-in may weigh clients in any way")
        return f"under the aggregator {aggregator}, {cause}. Choose fedavg"
    if config.optim.class_weights:
        return "class weights come from exact label counts. Leave optim.class_weights out"
    if config.federation.directions:
        return "federation.directions logs each client's update. Leave it out"
    if config.privacy.unit == "client":
        if type(method).server_update is not BaseMethod.server_update:
            return f"{name} sends sums. Choose a method that is averaged, or gaussian with privacy.unit=row"
        return None if method.trained() else f"{name} trains nothing. Leave privacy out"
    if config.privacy.unit == "group" and not config.has_groups_at_clients:
        return "it needs data.columns.group, and partition=column so that a group stays at its client"
    if not method.bounds_rows:
        return f"{name} does not bound what one row adds. Choose method=gaussian, or privacy.unit=client"
    for modality in (each for each in MODALITIES if each in method.modalities):
        generator = getattr(config.completion, modality).name
        if registry.find("generator", generator).reads_peers:
            return f"{generator} may fill one row from others. Choose another completion.{modality}"
    return None


def guarantee_for(
    config: Config, method: BaseMethod, clients: int, masked_sites: int = 0
) -> Guarantee | None:
    if not config.privacy.is_on:
        return None
    rounds, share = method.plan_rounds(config.federation.rounds), config.federation.share_for(method)
    turns = Counter(
        each for n in range(1, rounds + 1) for each in sample_clients(clients, share, config.seed, n)
    )
    return Guarantee(config.privacy, max(turns.values()) * method.exchanges, masked_sites=masked_sites)


def stages_for(
    guarantee: Guarantee | None, method: BaseMethod, key: bytes | None = None
) -> list[UpdateStage]:
    """With no key, the noise is new."""
    if guarantee is None:
        return []
    if guarantee.settings.is_by_row:
        return [RowPrivacy(guarantee, Noise(key), method.preview_share)]
    return [ClientPrivacy(guarantee, Noise(key))]


def masked_sites_for(config: Config, sites: int) -> int:
    """Over a network: how many sites' updates a round adds up under masks, or 0 if it can have none."""
    needs_single_updates = (
        build("aggregator", config.aggregator).needs_single_updates
        or not config.sent_sums.add_up
        or config.federation.directions
    )
    share = config.federation.share_for(registry.find("method", config.method.name))
    sampled = len(sample_clients(sites, share, config.seed, 1))
    return 0 if needs_single_updates or sampled < LEAST_SITES else sampled


def masking_for(config: Config, method: BaseMethod) -> Masking:
    """The server's. A site adds its masks to it."""
    privacy = config.privacy
    return Masking(method, build("aggregator", config.aggregator), privacy.is_by_row and privacy.is_local)
