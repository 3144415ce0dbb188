"""Budgets of GPU hours: which are spent, since when, and what that means for a new job."""

import math
from collections.abc import Iterator
from datetime import UTC
from typing import NamedTuple

from berth.model.queues import WILDCARD
from berth.model.refusal import Refusal
from berth.model.times import format_moment
from berth.model.usage import HOUR, GpuBudget, period_around
from berth.queues.meter import Meter, Subject
from berth.queues.tree import Application, Tree

SPENT = "BudgetSpent"
_ROUNDING = 1e-3
"""GPU seconds."""


class Balance(NamedTuple):
    """One budget of one queue or user."""

    subject: Subject
    budget: GpuBudget
    stops: bool
    """Once it is spent, new jobs wait. Otherwise they go last, and may be evicted."""

    def covers(self, application: Application) -> bool:
        queue, user = self.subject
        is_below = f"{application.path}.".startswith(f"{queue}.")
        return is_below and user in (None, application.first.submission.user.name)


class Budgets:
    """A new one is made whenever the queues' configuration changes."""

    def __init__(self, tree: Tree, meter: Meter, before: "Budgets | None" = None) -> None:
        self._meter = meter
        self._known = before._spent_at if before else {}
        settings = [it for it in tree.every_setting() if it.budgets]
        self.exist = bool(settings)
        self.allow_evictions = tree.config.preemption and not all(it.spent_stops for it in settings)
        self._spent_at: dict[Balance, float] = {}
        """Of those that have been asked about. Infinite while some is left."""

    def spent(self, application: Application, stops: bool, by: float = math.inf) -> Balance | None:
        """One that covers it, has that effect, and was spent by then."""
        for balance in self._of(application) if self.exist else ():
            if balance not in self._spent_at:
                self._spent_at[balance] = self._first_known_spent(balance)
            if balance.stops == stops and self._spent_at[balance] <= min(by, self._meter.now):
                return balance
        return None

    def review(self) -> tuple[list[Balance], float]:
        """Those that have just been spent or refilled, and when the next may be."""
        meter, changed, soonest = self._meter, [], math.inf
        for balance, spent_at in self._spent_at.items():
            left = self._left(balance)
            if (left <= _ROUNDING) != (spent_at < math.inf):
                self._spent_at[balance] = self._first_known_spent(balance)
                changed.append(balance)
            if (held := meter.gpus_held(balance.subject)) or left <= _ROUNDING:
                lasts = left / held if left > _ROUNDING and held > 0 else math.inf
                refill = period_around(balance.budget.period, meter.now)[1]
                soonest = min(soonest, refill, meter.now + max(lasts, 1))
        return changed, soonest

    def refusal(self, balance: Balance) -> Refusal:
        effect = "" if balance.stops else ", so the job goes last and may be evicted"
        return Refusal(SPENT, f"{self._state(balance)}{effect}")

    def notes(self, application: Application) -> Iterator[Refusal]:
        """On each budget that does not stop it."""
        for balance in self._of(application) if self.exist else ():
            if self._left(balance) > _ROUNDING:
                yield Refusal("BudgetLeft", self._state(balance))
            elif not balance.stops:
                yield self.refusal(balance)

    def watched(self) -> Iterator[tuple[Balance, float]]:
        """With the GPU seconds that each has left."""
        return ((balance, max(self._left(balance), 0)) for balance in self._spent_at)

    def _state(self, balance: Balance) -> str:
        (queue, user), budget, now = balance.subject, balance.budget, self._meter.now
        who = f"queue {queue}" if user is None else f'user "{user}" in {queue}'
        whole = f"{budget.hours:,.10g} GPU hour{'s' * (budget.hours != 1)} a {budget.period}"
        refill = format_moment(period_around(budget.period, now)[1], now, UTC)
        if (left := self._left(balance)) > _ROUNDING:
            return f"{who} has {_rounded_down(left)} left of {whole}, which refill by {refill} UTC"
        return f"{who} has spent its {whole}, which refill by {refill} UTC"

    def _of(self, application: Application) -> Iterator[Balance]:
        user = application.first.submission.user.name
        for queue in application.queue.lineage if application.queue else ():
            path, settings = queue.spec.path, queue.spec.settings
            own = user if any(each.user == user for each in settings.budgets) else WILDCARD
            for budget in settings.budgets:
                if budget.user in ("", own):
                    subject = Subject(path, user if budget.user else None)
                    yield Balance(subject, budget, settings.spent_stops)

    def _left(self, balance: Balance) -> float:
        budget = balance.budget
        return budget.hours * HOUR - self._meter.in_period(balance.subject, budget.period)

    def _first_known_spent(self, balance: Balance) -> float:
        """History has only hours and days. A job that started within that one counts as before."""
        if self._left(balance) > _ROUNDING:
            return math.inf
        meter, left = self._meter, balance.budget.hours * HOUR
        time = start = period_around(balance.budget.period, meter.now)[0]
        if start <= self._known.get(balance, math.inf) <= meter.now:
            return self._known[balance]
        meter.flush()
        for span in sorted(meter.spans(balance.subject), key=lambda span: span.end):
            if span.start >= start and left > _ROUNDING:
                time, left = span.end, left - span.amounts.gpus
        return min(time, meter.now)


def _rounded_down(seconds: float) -> str:
    hundredths = math.floor((seconds + _ROUNDING) / HOUR * 100)
    return f"{hundredths / 100:,.12g}" if hundredths else "less than 0.01"
