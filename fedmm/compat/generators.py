"""`fedmm.Generator`: the contract, with the first release's name for its context."""

from typing import Any

from fedmm.completion import generator


class Generator(generator.Generator):
    def __init__(self, options: Any, workshop: generator.GeneratorContext) -> None:
        super().__init__(options, workshop)
        self.workshop = workshop
