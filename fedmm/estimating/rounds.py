"""The cost of a run's rounds: the counted work at the trial's rates, and the memory that the trial lacked."""

import torch

from fedmm.assembly.parties import aggregator_for
from fedmm.config.schema import Config
from fedmm.encoders.frozen import SMALL_ITEM, FrozenEncoder
from fedmm.encoders.image import Pixels
from fedmm.estimating.costs import Cost, Estimate, Memory
from fedmm.estimating.encoding import Wanted, key_of
from fedmm.estimating.schedule import Schedule
from fedmm.estimating.trial import Rates
from fedmm.utils.devices import is_accelerator, memory_budget

# Typical of what a run folder holds besides its tensors.
PAGES_BYTES = 500_000
ROUND_BYTES = 3_000


def cost_of_rounds(
    config: Config, schedule: Schedule, rates: Rates, wanted: Wanted, device: torch.device, trains: bool
) -> Estimate:
    """A run that shares another's training has only its scoring and its folder to pay for."""
    rounds, owners = len(schedule.owners), max(schedule.owners, default=0)
    written = rounds * rates.server_bytes + sum(schedule.owners) * rates.client_bytes
    seconds, steps, rows = written * rates.checkpoint_byte, 0, 0
    if trains:
        for phase, work in schedule.phases.items():
            seconds += rates.phases[phase].seconds(work)
            steps, rows = steps + work.steps, rows + work.rows

    own_bytes = owners * rates.client_bytes
    held = _on(device, _kept_at_hand(wanted, rates, device)).plus(Memory(host=own_bytes))
    waiting = Memory()  # what the server holds of earlier clients while the last one trains
    if schedule.most_drawn > 1 and aggregator_for(config).needs_single_updates:
        waiting = Memory(host=(schedule.most_drawn - 1) * rates.shared_bytes)
    elif schedule.most_drawn > 1:
        waiting = _on(device, 2 * rates.shared_bytes)  # their sum, in float64

    folder = rates.shared_bytes + own_bytes + PAGES_BYTES + rounds * ROUND_BYTES
    count, unit = (steps, "steps") if steps else (rows, "rows summed")
    scoring = schedule.models_scored * rates.scored_model + schedule.rows_scored * rates.scored_row
    scoring += schedule.sets_scored * rates.library_call
    costs = [
        Cost("Training", count, unit, seconds, folder, rates.training_memory.plus(held).plus(waiting)),
        Cost("Scoring", schedule.rows_scored, "predictions", scoring, 0, rates.scoring_memory.plus(held)),
    ]
    # A new checkpoint is written beside the last one, in room that the model takes in the end.
    checkpoint = rates.server_bytes + own_bytes
    return Estimate(costs, 2 * checkpoint - rates.shared_bytes - own_bytes)


def _kept_at_hand(wanted: Wanted, rates: Rates, device: torch.device) -> int:
    """The bytes of the features and pixels that a run keeps on its device."""
    total, budget = 0, memory_budget(device)
    for reader, items in wanted.items():
        count = len(set(map(key_of, items)))
        if isinstance(reader, Pixels):
            total += min(count * rates.pixel_bytes, budget)
        elif isinstance(reader, FrozenEncoder) and count:
            each = reader.mean_bytes(items)
            if count * each <= budget and (is_accelerator(device) or each <= SMALL_ITEM):
                total += round(count * each)
    return total


def _on(device: torch.device, size: int) -> Memory:
    return Memory(gpu=size) if device.type == "cuda" else Memory(host=size)
