"""What a job's searches have done so far, so that a long one can go on in a later cycle."""

from collections.abc import Hashable
from dataclasses import dataclass, field

MOST_STEPS = 6_000
"""Trial placements that led nowhere. After so many, the best answer so far is used."""
STEPS_PER_CYCLE = 200
"""Where other pods wait meanwhile, and in every cycle after the first `MOST_STEPS`."""
STEPS_OF_A_PROGRAM = 20
MOST_SOLVES = 4
"""Of programs that take longer than milliseconds."""
PAUSE = 0.1
LONG_PAUSE = 15.0
"""Seconds between two cycles of an undecided job: within `MOST_STEPS`, and beyond."""


@dataclass(slots=True, eq=False)
class Progress:
    """The findings and the remaining budget of one job's searches."""

    refuted: set[Hashable] = field(default_factory=set)
    """The partial answers that lead nowhere."""
    nodes_tried: dict[Hashable, bool] = field(default_factory=dict)
    """Those on which one pod's victims were sought in vain, and whether any could do."""
    rejected: list[frozenset[str]] = field(default_factory=list)
    """The sets of victims that the solver offered in vain."""
    asked: dict[Hashable, object] = field(default_factory=dict)
    """The programs that the driver was given, by what they were for."""
    steps: int = 0
    solves: int = 0
    """Of large programs on the spot, where no driver solves them."""
    sparing_solves: int = 0
    may_wait: bool = True
    """False for a search that can be done without. It solves no large program."""
    left: int = 0
    """Steps, in this cycle."""
    awaits_solver: bool = False
    as_of: tuple[Hashable, int] | None = None
    """The job's shape, and the count of changes to nodes, when it was last tried."""
    is_proof: bool = True
    """False once its findings only guide: room has been freed since, or a trial did not finish."""

    @classmethod
    def of_cycle(cls, earlier: "Progress | None", in_slices: bool) -> "Progress":
        """With this cycle's steps."""
        progress = earlier or cls()
        rest = 0 if in_slices else MOST_STEPS - progress.steps
        progress.left, progress.awaits_solver = max(STEPS_PER_CYCLE, rest), False
        return progress

    def step(self, count: int = 1) -> bool:
        """False if this cycle has none left."""
        if self.left < 0:
            return False
        self.left, self.steps = self.left - count, self.steps + count
        return True

    @property
    def may_go_on(self) -> bool:
        """Whether a later cycle may settle what this one has left open."""
        return self.awaits_solver or (self.left < 0 and self.steps < MOST_STEPS)

    @property
    def pause(self) -> float:
        return PAUSE if self.left < 0 and self.steps < MOST_STEPS else LONG_PAUSE

    def conclude_cycle(self) -> None:
        """A search that has come to its end on outdated findings must be made again."""
        if not self.is_proof and self.left >= 0 and not self.awaits_solver:
            self.start_over()

    def start_over(self) -> None:
        self.refuted.clear()
        self.nodes_tried.clear()
        self.rejected.clear()
        self.is_proof = True
