"""Leave incomplete training rows out, as FedMVP's baselines do."""

from fedmm.completion.generator import Gap, Generator, Outcome


class Drop(Generator):
    drops, reads_peers = True, False

    def plan(self, gap: Gap) -> Outcome:
        # Dropping test rows would score each completion choice on a different test set.
        return Outcome("dropped" if gap.is_training else "placeholder")
