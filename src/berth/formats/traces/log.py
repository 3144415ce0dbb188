"""What a log says of its jobs, whatever nodes they are to run on."""

from collections.abc import Iterator
from typing import NamedTuple

from berth.model.usage import Amounts, Span, UsageKey

_GIB = 2**30


class Request(NamedTuple):
    """What a job takes, on all its nodes together."""

    gpus: tuple[tuple[str, float], ...] = ()
    """How many of each model. An unknown model's name is empty."""
    cpus: float = 0
    memory: int = 0
    """Bytes."""
    nodes: int = 1

    @property
    def all_gpus(self) -> float:
        return sum(count for _, count in self.gpus)


class Record(NamedTuple):
    """One run of a job. A job that was requeued has several."""

    name: str
    queue: str
    user: str
    request: Request
    submitted: float
    started: float
    seconds: float
    limit: float | None = None
    evicted: bool = False

    def spans(self) -> Iterator[Span]:
        """One for each model, among which the CPUs and memory are divided as the GPUs are."""
        request, end = self.request, self.started + self.seconds
        for model, count in request.gpus or (("", 0),):
            key = UsageKey(self.queue or "default", self.user, model)
            part = self.seconds * (count / request.all_gpus if count else 1)
            used = Amounts(count * self.seconds, request.cpus * part, request.memory / _GIB * part)
            yield Span(key, self.started, end, used)
            if self.evicted:
                yield Span(key, end, end, Amounts(lost=used.gpus))


class Log(NamedTuple):
    """The runs that a file records."""

    file: str
    records: list[Record]
    warnings: list[str]
    has_dates: bool = True
    """Otherwise its times count from its own beginning."""
