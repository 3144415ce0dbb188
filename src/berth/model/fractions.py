"""KAI's fractions of a GPU. The pods on one card are a GPU group, which takes that whole card."""

import math

from berth.model.frozen import FrozenMap, Value
from berth.model.objects import Allotment
from berth.model.resources import FRACTIONS, Resources

WHOLE_GPU = "nvidia.com/gpu"
MEMORY_LABEL = "nvidia.com/gpu.memory"
UNKNOWN_MEMORY = 100
"""What a card counts as where its node does not say, so that portions still add up."""


class Fraction(Value, frozen=True):
    """What a pod asks of each of its cards: a portion, or else so many MiB."""

    portion: float = 0
    memory: int = 0
    devices: int = 1

    def memory_on(self, card: int) -> int:
        return self.memory or max(int(self.portion * card), 1)

    def percent_on(self, card: int) -> int:
        """Rounded as KAI charges it: memory up, and a portion to the nearest."""
        if self.memory:
            return math.ceil(self.memory / card * 100)
        return math.floor(self.portion * 100 + 0.5)

    def charge_on(self, card: int) -> Resources:
        return FrozenMap({FRACTIONS: 10 * self.percent_on(card) * self.devices})


class GroupGrant(Allotment, frozen=True):
    """The GPU groups that a fraction is in. Among a pod's details: those that its labels name."""

    groups: tuple[str, ...]
    fraction: Fraction
    card: int = UNKNOWN_MEMORY
    """The MiB of each card on its node."""

    @property
    def memory(self) -> int:
        return self.fraction.memory_on(self.card)

    @property
    def percent(self) -> int:
        return self.fraction.percent_on(self.card)

    @property
    def charge(self) -> Resources:
        return self.fraction.charge_on(self.card)


class FractionCards(Value, frozen=True):
    """What a node's labels say of its cards, to a fraction."""

    memory: int | None = None
    """In MiB, each."""
    is_mig: bool = False
