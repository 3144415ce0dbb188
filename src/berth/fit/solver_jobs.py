"""Searches that may run long, their answers, and the budget that keeps them from stalling others.

A ledger asks for an answer and gets it, or gets None and refuses the node as `UNDECIDED`. So every
kind of trial works with hard searches unchanged: it is simply run again once the answer is in.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from berth.fit.hints import Topic
from berth.model.frozen import Value
from berth.model.refusal import Refusal
from berth.model.times import backoff

UNDECIDED = Refusal("Undecided", "the search has not finished within its budget")

STEPS_PER_ATTEMPT = 512
MOST_OUT = 4
"""Puzzles with the driver at one time."""
MOST_EFFORT = 16
FIRST_RETRY = 2.0
LONGEST_RETRY = 300.0
_MOST_KEPT = 8192


class Outcome(NamedTuple):
    answer: Value | None
    """None if the effort did not suffice."""
    steps: int


class Puzzle(Value, frozen=True):
    def solve(self, effort: int) -> Outcome:
        """Effort 0 takes milliseconds. It reads only the puzzle, so any thread may call it."""
        raise TypeError(f"{type(self).__name__} cannot be solved")


@dataclass(slots=True)
class _Case:
    topic: Topic
    answer: Value | None = None
    searched: bool = False
    failures: int = 0
    resting: bool = False

    def end_rest(self) -> Topic:
        self.resting = False
        return self.topic


class Retry(NamedTuple):
    delay: float
    allow: Callable[[], Topic]
    """Lets the puzzle be tried again, with more effort, and returns the topic to touch."""


class Puzzles:
    """As a topic, it is touched whenever the driver reports on one."""

    def __init__(self) -> None:
        self.steps = 0
        """The work of all searches so far."""
        self.unanswered = 0
        """How often `answer` had none. A trial during which this grew has proved nothing."""
        self.deferring = False
        """Whether a driver solves the hard ones. If not, they are solved on the spot, once."""
        self._cases: dict[Puzzle, _Case] = {}
        self._out: dict[Puzzle, _Case] = {}
        self._unsent: list[tuple[Puzzle, int]] = []
        self._turned_away: set[Topic] = set()
        self._allowance = STEPS_PER_ATTEMPT

    def begin_attempt(self) -> None:
        self._allowance = STEPS_PER_ATTEMPT

    @contextmanager
    def on_the_spot(self) -> Iterator[None]:
        """Meanwhile no puzzle goes to the driver, and afterwards none has been asked."""
        before = dict(vars(self))
        self.deferring, self._cases, self._out = False, {}, {}
        try:
            yield
        finally:
            vars(self).update(before)

    def answer(self, puzzle: Puzzle, topic: Topic) -> Value | None:
        """If there is none yet, `topic` is touched when it is worth asking again."""
        answer = self._answer(puzzle, topic)
        self.unanswered += answer is None
        return answer

    def optional_answer(self, puzzle: Puzzle) -> Value | None:
        """For a search that can do without it. The topic to wait on is this object."""
        return self._answer(puzzle, self)

    def is_pending(self, puzzle: Puzzle) -> bool:
        """Whether the driver has yet to make its first attempt."""
        case = self._out.get(puzzle) or self._cases.get(puzzle)
        return self.deferring and case is not None and case.answer is None and not case.failures

    def quick_answer(self, puzzle: Puzzle) -> Value | None:
        """If there is one within milliseconds. It is not kept."""
        answer, steps = puzzle.solve(0)
        self.steps += steps
        return answer

    def _answer(self, puzzle: Puzzle, topic: Topic) -> Value | None:
        case = self._cases.get(puzzle) or self._keep(puzzle, self._out.get(puzzle) or _Case(topic))
        if case.answer is not None or case.resting or puzzle in self._out:
            return case.answer
        if not case.searched and (self._allowance > 0 or not self.deferring):
            case.searched = True
            self._note(case, outcome := puzzle.solve(0))
            self._allowance -= outcome.steps
        if case.answer is not None:
            return case.answer
        if not self.deferring:
            self._note(case, puzzle.solve(1))
            case.resting = True
        elif len(self._out) < MOST_OUT:
            self._out[puzzle] = case
            self._unsent.append((puzzle, min(2**case.failures, MOST_EFFORT)))
        else:
            self._turned_away.add(topic)
        return case.answer

    def to_send(self) -> list[tuple[Puzzle, int]]:
        """The puzzles for the driver, and the effort for each."""
        unsent, self._unsent = self._unsent, []
        return unsent

    def solved(self, puzzle: Puzzle, outcome: Outcome) -> tuple[set[Topic], Retry | None]:
        """The topics to touch now, and what to do later if there is still no answer."""
        if (case := self._out.pop(puzzle, None)) is None:
            return set(), None
        self._note(self._keep(puzzle, case), outcome)
        touched, self._turned_away = {self, case.topic, *self._turned_away}, set()
        if outcome.answer is not None:
            return touched, None
        delay = backoff(case.failures, FIRST_RETRY, LONGEST_RETRY)
        case.failures += 1
        case.resting = True
        return touched, Retry(delay, case.end_rest)

    def _keep(self, puzzle: Puzzle, case: _Case) -> _Case:
        if len(self._cases) >= _MOST_KEPT:
            del self._cases[next(iter(self._cases))]
        self._cases[puzzle] = case
        return case

    def _note(self, case: _Case, outcome: Outcome) -> None:
        case.answer = outcome.answer
        self.steps += outcome.steps
