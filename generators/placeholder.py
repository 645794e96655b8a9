"""Leave the gap masked, with the FedMVP supplement's noise or dummy sentence standing in."""

from fedmm.completion.generator import Gap, Generator, Outcome


class Placeholder(Generator):
    reads_peers = False

    def plan(self, gap: Gap) -> Outcome:
        return Outcome("placeholder")
