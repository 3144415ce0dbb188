"""What runs, turned into history as time passes, and the sums of that which policies read."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from berth.model.usage import IDLE, Amounts, History, Period, Span, UsageKey, period_around


class Subject(NamedTuple):
    """A queue with all below it, or one user there."""

    queue: str
    user: str | None = None


class _Decayed:
    """Use of which each part weighs half as much after each half-life."""

    def __init__(self, half_life: float) -> None:
        self._rate = math.log(2) / half_life
        self._value, self._time = Amounts(), 0.0

    def add(self, span: Span) -> None:
        self._value, self._time = self.at(span.end), max(self._time, span.end)
        length = self._rate * (span.end - span.start)
        mean = -math.expm1(-length) / length if length else 1
        weight = mean * math.exp(self._rate * (span.end - self._time))
        self._value = self._value.plus(span.amounts, weight)

    def at(self, now: float) -> Amounts:
        return Amounts().plus(self._value, math.exp(self._rate * min(self._time - now, 0)))


class _InPeriod:
    """The GPU seconds of one day, week or month."""

    def __init__(self, period: Period, now: float) -> None:
        self.start, self.end = period_around(period, now)
        self.seconds = 0.0

    def add(self, span: Span) -> None:
        if span.end > max(self.start, span.start):
            inside = min(span.end, self.end) - max(span.start, self.start)
            self.seconds += span.amounts.gpus * max(inside, 0) / (span.end - span.start)


class _Run(NamedTuple):
    key: UsageKey
    rate: Amounts
    started: float
    since: float


@dataclass(slots=True)
class _Flow:
    """All the runs of one key."""

    rate: Amounts
    runs: int
    since: float


class Meter:
    """A key's use is added only when one of its runs starts or ends, or on demand."""

    def __init__(self) -> None:
        self.now = 0.0
        self.cards = 0.0
        """In the whole cluster."""
        self.runs: dict[str, _Run] = {}
        self.stops = 0
        self._flows: dict[UsageKey, _Flow] = {}
        self.restore(History())

    def restore(self, history: History) -> None:
        """It takes the place of all that was counted, and nothing runs any more."""
        self.history, self.runs, self._flows = history, {}, {}
        self.totals: dict[UsageKey, Amounts] = {}
        """Since then, for the keys that the history still has."""
        self._tallies: defaultdict[Subject, dict[float | Period, _Decayed | _InPeriod]]
        self._tallies = defaultdict(dict)
        self._index()

    def start(self, uid: str, key: UsageKey, rate: Amounts, started: float, since: float) -> None:
        """It is counted from `since`. Its time from `started` is lost if it is evicted."""
        self.runs[uid] = _Run(key, rate, started, since)
        self._change(key, rate, 1, since)

    def stop(self, uid: str, ended: float, is_evicted: bool = False) -> None:
        if run := self.runs.pop(uid, None):
            self.stops += 1
            ended = max(ended, run.since)  # A short one may end before it is seen to run.
            self._change(run.key, run.rate, -1, ended)
            if is_evicted and (lost := run.rate.gpus * max(ended - run.started, 0)):
                self.add(Span(run.key, ended, ended, Amounts(lost=lost)))

    def add(self, span: Span) -> None:
        self.history.add(span)
        self.totals[span.key] = span.amounts.plus(self.totals.get(span.key, Amounts()))
        for subject in self._subjects_of(span.key):
            for tally in self._tallies[subject].values() if subject in self._tallies else ():
                tally.add(span)

    def flush(self) -> History:
        """Counts all that runs, up to now."""
        self._flush(self._flows)
        known = len(self.history.keys)
        self.history.advance(self.now)
        if len(self.history.keys) < known:
            self._forget_expired()
        return self.history

    def decayed(self, subject: Subject, half_life: float) -> Amounts:
        """As of the last flush, or a later change."""
        if (tally := self._tallies[subject].get(half_life)) is None:
            tally = self._begin(subject, half_life, _Decayed(half_life))
        assert isinstance(tally, _Decayed)
        return tally.at(self.now)

    def in_period(self, subject: Subject, period: Period) -> float:
        """GPU seconds, up to now."""
        self._flush(self._keys.get(subject, ()))
        tally = self._tallies[subject].get(period)
        if not (isinstance(tally, _InPeriod) and self.now < tally.end):
            tally = self._begin(subject, period, _InPeriod(period, self.now))
        assert isinstance(tally, _InPeriod)
        return tally.seconds

    def gpus_held(self, subject: Subject) -> float:
        flows = filter(None, map(self._flows.get, self._keys.get(subject, ())))
        return sum(flow.rate.gpus for flow in flows)

    def spans(self, subject: Subject) -> Iterator[Span]:
        """As of the last flush."""
        return self.history.spans(self._keys.get(subject, ()))

    def users(self, queue: str) -> set[str]:
        return {key.user for key in self._keys.get(Subject(queue), ())}

    def _forget_expired(self) -> None:
        self._index()
        for key in self.totals.keys() - self._subjects.keys() - {IDLE}:
            del self.totals[key]
        for subject in self._tallies.keys() - self._keys.keys():
            del self._tallies[subject]

    def _index(self) -> None:
        self._keys: defaultdict[Subject, dict[UsageKey, None]] = defaultdict(dict)
        self._subjects: dict[UsageKey, list[Subject]] = {}
        for key in (*self.history.keys, *self._flows):
            self._subjects_of(key)

    def _begin(
        self, subject: Subject, name: float | Period, tally: _Decayed | _InPeriod
    ) -> _Decayed | _InPeriod:
        for span in self.spans(subject):
            tally.add(span._replace(end=max(min(span.end, self.now), span.start)))
        self._tallies[subject][name] = tally
        return tally

    def _change(self, key: UsageKey, rate: Amounts, sign: int, since: float) -> None:
        self._flush([key])
        self._subjects_of(key)
        flow = self._flows.get(key) or self._flows.setdefault(key, _Flow(Amounts(), 0, self.now))
        flow.rate, flow.runs = flow.rate.plus(rate, sign), flow.runs + sign
        if not flow.runs:
            del self._flows[key]
        if since < self.now:
            self.add(Span(key, since, self.now, Amounts().plus(rate, sign * (self.now - since))))

    def _flush(self, keys: Iterable[UsageKey]) -> None:
        for key in keys:
            if (flow := self._flows.get(key)) and flow.since < self.now:
                amounts = Amounts().plus(flow.rate, self.now - flow.since)
                self.add(Span(key, flow.since, self.now, amounts))
                flow.since = self.now

    def _subjects_of(self, key: UsageKey) -> list[Subject]:
        if (subjects := self._subjects.get(key)) is None:
            names = key.queue.split(".")
            paths = [".".join(names[:depth]) for depth in range(1, len(names) + 1)]
            subjects = [Subject(path, user) for path in paths for user in (None, key.user)]
            self._subjects[key] = subjects
            for subject in subjects:
                self._keys[subject][key] = None
        return subjects
