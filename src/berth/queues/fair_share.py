"""Fair share over time: of siblings, the one that has used least for its weight goes first."""

from collections.abc import Iterator, Mapping

from berth.model.refusal import Refusal
from berth.model.resources import CPU, MEMORY
from berth.model.times import format_duration
from berth.model.usage import format_hours
from berth.queues.meter import Meter, Subject
from berth.queues.tree import Application, Queue

COMMITTED = 1 / 24
"""Of a half-life. What runs now counts as if it had run for so much longer.

Past use alone would give all that is free to one queue, however little it is behind.
"""


class FairShare:
    """Use is the dominant part of the cluster's GPUs, CPUs and memory, times seconds."""

    def __init__(self, meter: Meter, capacity: Mapping[str, int]) -> None:
        self._meter, self._capacity = meter, capacity
        self._holds: dict[Application, float] = {}
        self._user_holds: dict[Subject, float] = {}

    def usage_changed(self, application: Application) -> None:
        if not (application.queue and application.queue.spec.settings.half_life):
            return
        subject, holds = _user_of(application), self._part(application.used)
        change = holds - self._holds.pop(application, 0)
        if total := round(self._user_holds.pop(subject, 0) + change, 12):
            self._user_holds[subject] = total
        if application.grants:
            self._holds[application] = holds

    def of_queue(self, queue: Queue) -> float:
        assert queue.parent is not None
        half_life, holds = queue.parent.spec.settings.half_life, self._part(queue.account.used)
        return self._use(Subject(queue.spec.path), half_life, holds) / queue.spec.settings.weight

    def of_user(self, leaf: Queue, user: str) -> float:
        subject, settings = Subject(leaf.spec.path, user), leaf.spec.settings
        use = self._use(subject, settings.half_life, self._user_holds.get(subject, 0))
        return use / settings.user_weights.get(user, 1)

    def notes(self, application: Application) -> Iterator[Refusal]:
        """From the top down, for each level at which some other has used less."""
        assert application.queue is not None
        for queue in reversed(application.queue.lineage):
            if (parent := queue.parent) and parent.spec.settings.half_life:
                others = map(self.of_queue, parent.children.values())
                subject, weight = Subject(queue.spec.path), queue.spec.settings.weight
                title = _weighted(f"queue {subject.queue}", weight)
                yield from self._note(title, subject, parent, self.of_queue(queue), [*others])
        if (leaf := application.queue).spec.settings.half_life:
            subject, user = _user_of(application), application.first.submission.user.name
            uses = {it: self.of_user(leaf, it) for it in {user, *self._meter.users(subject.queue)}}
            title = _weighted(f'user "{user}"', leaf.spec.settings.user_weights.get(user, 1))
            yield from self._note(title, subject, leaf, uses[user], [*uses.values()])

    def _note(
        self, title: str, subject: Subject, parent: Queue, own: float, everyones: list[float]
    ) -> Iterator[Refusal]:
        half_life = parent.spec.settings.half_life
        past, ahead = self._meter.decayed(subject, half_life), sum(it < own for it in everyones)
        if ahead and past.cpus + past.gpus >= 1:
            hours = f"{format_hours(past.gpus)} GPU and {format_hours(past.cpus)} CPU hours"
            yield Refusal(
                "PastUse",
                f"{title} has used {hours} lately (a half-life of {format_duration(half_life)}),"
                f" which gives it place {ahead + 1:,} of {len(everyones):,} in {parent.spec.path}",
            )

    def _use(self, subject: Subject, half_life: float, holds: float) -> float:
        gpus, cpus, gib, _ = self._meter.decayed(subject, half_life)
        past = self._part({CPU: cpus * 1000, MEMORY: gib * 2**30})
        past = max(past, gpus / self._meter.cards) if self._meter.cards else past
        return past + holds * half_life * COMMITTED

    def _part(self, used: Mapping[str, float]) -> float:
        wholes = self._capacity
        return max((n / wholes[name] for name, n in used.items() if wholes.get(name)), default=0)


def _user_of(application: Application) -> Subject:
    return Subject(application.path or "", application.first.submission.user.name)


def _weighted(title: str, weight: float) -> str:
    return title if weight == 1 else f"{title}, of weight {weight:g},"
