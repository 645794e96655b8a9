"""The first release's hooks of a method, in terms of `enter_round`, `vectorises` and `max_vectorised`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedmm.method import RoundContext


class _Vectorises:
    """Another name for that attribute, on a class as on an instance."""

    def __get__(self, instance: Any, owner: Any) -> bool:
        return (owner if instance is None else instance).vectorises

    def __set__(self, instance: Any, value: bool) -> None:
        instance.vectorises = value


class ReleasedHooks:
    stacks = _Vectorises()
    _round_begun = 0

    def __init_subclass__(cls: Any) -> None:
        if "stacks" in vars(cls):
            cls.vectorises = cls.stacks
        cls.stacks = _Vectorises()
        if cls.stack_size is not ReleasedHooks.stack_size:
            cls.max_vectorised = cls.stack_size

    def stack_size(self) -> int:
        """What an override gets from `super()`: the limit of the nearest class that has no override."""
        parents: Any = type(self).__mro__
        plain = next(each for each in parents if getattr(each, "stack_size", 0) is ReleasedHooks.stack_size)
        return plain.max_vectorised(self)

    def begin_round(self, number: int, rounds: int) -> None:
        """Called once for each round."""

    def begin_client(self) -> None:
        """Called before a client trains, unless it is vectorised."""

    def meet_client(self, labels: Sequence[int]) -> None:
        """Called next."""

    def call_begin_round(self, context: "RoundContext") -> None:
        """The simulation calls this on every process, even an idle one, before any tensor is loaded."""
        if context.round != self._round_begun:
            self._round_begun = context.round
            self.begin_round(context.round, context.rounds)

    def _call_released_hooks(self, context: "RoundContext") -> None:
        self.call_begin_round(context)
        if context.client is not None:
            self.begin_client()
            self.meet_client(list(context.labels))
