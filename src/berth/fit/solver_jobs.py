"""Searches that may run long, their answers, and the budget that keeps them from stalling others.

A ledger asks for an answer and gets it, or gets None and refuses the node as `UNDECIDED`. So every
kind of trial works with hard searches unchanged: it is simply run again once the answer is in.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from berth.fit.hints import QueueingHint
from berth.model.frozen import Value
from berth.model.refusal import Refusal
from berth.model.times import backoff

UNDECIDED = Refusal("Undecided", "the search has not finished within its budget")

STEPS_PER_ATTEMPT = 512
MOST_OUT = 4
"""Solver jobs with the driver at one time."""
MOST_EFFORT = 16
FIRST_RETRY = 2.0
LONGEST_RETRY = 300.0
_MOST_KEPT = 8192


class Outcome(NamedTuple):
    """A search's answer, if it found one, and the steps that it took."""

    answer: Value | None
    """None if the effort did not suffice."""
    steps: int


class SolverJob(Value, frozen=True):
    """A search that reads no engine state, and so can run off the event loop."""

    def solve(self, effort: int) -> Outcome:
        """Effort 0 takes milliseconds. It reads only the solver job, so any thread may call it."""
        raise TypeError(f"{type(self).__name__} cannot be solved")


@dataclass(slots=True)
class _Case:
    hint: QueueingHint
    answer: Value | None = None
    searched: bool = False
    failures: int = 0
    resting: bool = False

    def end_rest(self) -> QueueingHint:
        self.resting = False
        return self.hint


class Retry(NamedTuple):
    """When an unanswered search may run again, with more effort."""

    delay: float
    allow: Callable[[], QueueingHint]
    """Lets the solver job be tried again, with more effort, and returns the hint to touch."""


class SolverJobs:
    """As a hint, it is touched whenever the driver reports on one."""

    def __init__(self) -> None:
        self.steps = 0
        """The work of all searches so far."""
        self.unanswered = 0
        """How often `answer` had none. A trial during which this grew has proved nothing."""
        self.deferring = False
        """Whether a driver solves the hard ones. If not, they are solved on the spot, once."""
        self._cases: dict[SolverJob, _Case] = {}
        self._out: dict[SolverJob, _Case] = {}
        self._unsent: list[tuple[SolverJob, int]] = []
        self._turned_away: set[QueueingHint] = set()
        self._allowance = STEPS_PER_ATTEMPT

    def begin_attempt(self) -> None:
        self._allowance = STEPS_PER_ATTEMPT

    @contextmanager
    def on_the_spot(self) -> Iterator[None]:
        """Meanwhile no solver job goes to the driver, and afterwards none has been asked."""
        before = dict(vars(self))
        self.deferring, self._cases, self._out = False, {}, {}
        try:
            yield
        finally:
            vars(self).update(before)

    def answer(self, solver_job: SolverJob, hint: QueueingHint) -> Value | None:
        """If there is none yet, `hint` is touched when it is worth asking again."""
        answer = self._answer(solver_job, hint)
        self.unanswered += answer is None
        return answer

    def optional_answer(self, solver_job: SolverJob) -> Value | None:
        """For a search that can do without it. The hint to wait on is this object."""
        return self._answer(solver_job, self)

    def is_pending(self, solver_job: SolverJob) -> bool:
        """Whether the driver has yet to make its first attempt."""
        case = self._out.get(solver_job) or self._cases.get(solver_job)
        return self.deferring and case is not None and case.answer is None and not case.failures

    def quick_answer(self, solver_job: SolverJob) -> Value | None:
        """If there is one within milliseconds. It is not kept."""
        answer, steps = solver_job.solve(0)
        self.steps += steps
        return answer

    def _answer(self, solver_job: SolverJob, hint: QueueingHint) -> Value | None:
        case = self._cases.get(solver_job) or self._keep(
            solver_job, self._out.get(solver_job) or _Case(hint)
        )
        if case.answer is not None or case.resting or solver_job in self._out:
            return case.answer
        if not case.searched and (self._allowance > 0 or not self.deferring):
            case.searched = True
            self._note(case, outcome := solver_job.solve(0))
            self._allowance -= outcome.steps
        if case.answer is not None:
            return case.answer
        if not self.deferring:
            self._note(case, solver_job.solve(1))
            case.resting = True
        elif len(self._out) < MOST_OUT:
            self._out[solver_job] = case
            self._unsent.append((solver_job, min(2**case.failures, MOST_EFFORT)))
        else:
            self._turned_away.add(hint)
        return case.answer

    def to_send(self) -> list[tuple[SolverJob, int]]:
        """The solver jobs for the driver, and the effort for each."""
        unsent, self._unsent = self._unsent, []
        return unsent

    def solved(
        self, solver_job: SolverJob, outcome: Outcome
    ) -> tuple[set[QueueingHint], Retry | None]:
        """The hints to touch now, and what to do later if there is still no answer."""
        if (case := self._out.pop(solver_job, None)) is None:
            return set(), None
        self._note(self._keep(solver_job, case), outcome)
        touched, self._turned_away = {self, case.hint, *self._turned_away}, set()
        if outcome.answer is not None:
            return touched, None
        delay = backoff(case.failures, FIRST_RETRY, LONGEST_RETRY)
        case.failures += 1
        case.resting = True
        return touched, Retry(delay, case.end_rest)

    def _keep(self, solver_job: SolverJob, case: _Case) -> _Case:
        if len(self._cases) >= _MOST_KEPT:
            del self._cases[next(iter(self._cases))]
        self._cases[solver_job] = case
        return case

    def _note(self, case: _Case, outcome: Outcome) -> None:
        case.answer = outcome.answer
        self.steps += outcome.steps
