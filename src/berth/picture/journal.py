"""What has happened to each pod, noted by a driver as it passes events and decisions on.

A note is a few references and no words, so that it costs a decision next to nothing. A pod keeps
its first and its latest notes, and only the pods that ended last are remembered.
"""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from berth.engine import api
from berth.engine.api import Engine
from berth.model.frozen import Value
from berth.model.pod import Pod
from berth.model.refusal import Reason

MOST_NOTES = 24
MOST_ENDED = 1000
_FIRST_KEPT = 4

Kind = Literal[
    "arrived",
    "waits",
    "gang",
    "evicts",
    "nominated",
    "placed",
    "withdrawn",
    "bind failed",
    "bound",
    "evicted",
    "moved",
    "failed",
    "spared",
    "rejected",
    "succeeded",
    "ended",
    "skipped",
]


class Note(Value, frozen=True):
    """One thing that happened to a pod."""

    serial: int
    time: float
    kind: Kind
    node: str | None = None
    reasons: tuple[Reason, ...] = ()
    text: str = ""
    other: str | None = None


class Ended(Value, frozen=True):
    """A pod that has gone, and how it ended."""

    pod: Pod
    queue: str | None
    state: str


class Journal:
    """Stands between a driver and its engine, and keeps recent notes."""

    def __init__(self, engine: Engine, *, forgets: bool = True) -> None:
        self._engine, self._forgets = engine, forgets
        self.stories: dict[str, tuple[Note, ...]] = {}
        """By UID. A pod that was bound when first seen has none until something befalls it."""
        self.ended: OrderedDict[str, Ended] = OrderedDict()
        self._serial = 0

    def handle(self, event: api.Event, now: float) -> list[api.Decision]:
        """As `Engine.handle`."""
        self._notice(event, now)
        return self._noted(self._engine.handle(event, now), now)

    def decide(self, now: float, steps: int = 256) -> list[api.Decision]:
        """As `Engine.decide`."""
        return self._noted(self._engine.decide(now, steps), now)

    def failed(self, uid: str, cause: str) -> None:
        """What a driver has since learnt of a pod that has ended."""
        if ended := self.ended.get(uid):
            self.ended[uid] = replace(ended, state="failed")
            *story, last = self.stories[uid]
            self.stories[uid] = *story, replace(last, kind="failed", text=cause)

    def _notice(self, event: api.Event, now: float) -> None:
        tasks, assignments = self._engine.tasks, self._engine.cache.assignments
        match event:
            case api.PodSeen(pod) if pod.uid in tasks:
                if pod.node:
                    self._note(pod.uid, now, "bound", pod.node)
                elif pod.terminating:  # The engine is about to forget it.
                    self._end(pod.uid, now, "ended")
            case api.PodSeen(pod):
                if not (pod.node or pod.terminating or pod.uid in assignments):
                    self.ended.pop(pod.uid, None)
                    self._note(pod.uid, now, "arrived")
            case api.PodGone(uid, succeeded):
                self._end(uid, now, "succeeded" if succeeded else "ended")
            case api.BindFailed(uid, refusal) if uid in tasks:
                self._note(uid, now, "bind failed", text=refusal.message)
            case api.EvictionFailed(uid) if uid in assignments:
                self._note(uid, now, "spared")

    def _noted(self, decisions: list[api.Decision], now: float) -> list[api.Decision]:
        for decision in decisions:
            match decision:
                case api.Placed(pod, node):
                    self._note(pod.uid, now, "placed", node)
                case api.Refused(pod, reasons, start):
                    self._note(pod.uid, now, "waits", reasons=reasons, text=start)
                case api.Withdrawn(pod) if pod.uid in self._engine.tasks:
                    self._note(pod.uid, now, "withdrawn")
                case api.Nominated(pod, node) if node:
                    self._note(pod.uid, now, "nominated", node)
                case api.Terminate(pod, why):
                    self._note(pod.uid, now, "rejected", text=why.message)
                case api.Evict():
                    self._evicted(decision, now)
                case api.GangChanged(oldest=Pod() as oldest):
                    self._gang_changed(oldest, decision.phase, now)
        return decisions

    def _evicted(self, eviction: api.Evict, now: float) -> None:
        victim, by = eviction.pod, eviction.preemptor
        if by and by.is_placeholder and by.membership:
            pod_group = self._engine.gangs.pod_groups.get((by.namespace, by.membership.gang))
            by = pod_group.oldest if pod_group else None
        why, other = eviction.why.message, by.full_name if by else None
        kind: Kind = "moved" if eviction.to else "evicted"
        self._note(victim.uid, now, kind, victim.node, text=why, other=other)
        if by:
            self._note(by.uid, now, "evicts", victim.node, other=victim.full_name)

    def _gang_changed(self, oldest: Pod, phase: str, now: float) -> None:
        told = [note.text for note in self.stories.get(oldest.uid, ()) if note.kind == "gang"]
        if told[-1:] != [phase]:
            self._note(oldest.uid, now, "gang", text=phase)

    def _end(self, uid: str, now: float, kind: Kind) -> None:
        engine = self._engine
        if uid in self.ended or not (
            known := engine.tasks.get(uid) or engine.cache.assignments.get(uid)
        ):
            return
        application = engine.applications.of_pod.get(uid)
        word = _last_word(self.stories.get(uid, ())) or kind
        self._note(uid, now, kind)
        self.ended[uid] = Ended(known.pod, application.path if application else None, word)
        if self._forgets and len(self.ended) > MOST_ENDED:
            del self.stories[self.ended.popitem(last=False)[0]]

    def _note(
        self,
        uid: str,
        now: float,
        kind: Kind,
        node: str | None = None,
        reasons: tuple[Reason, ...] = (),
        text: str = "",
        other: str | None = None,
    ) -> None:
        self._serial += 1
        story = self.stories.get(uid, ())
        if len(story) >= MOST_NOTES:
            first, (gap, _, *latest) = story[:_FIRST_KEPT], story[_FIRST_KEPT:]
            story = *first, Note(gap.serial, gap.time, "skipped"), *latest
        self.stories[uid] = *story, Note(self._serial, now, kind, node, reasons, text, other)


def _last_word(story: Iterable[Note]) -> str:
    """`evicted`, `moved` or `rejected`, if that is what a pod's end comes from."""
    word = ""
    for note in story:
        if note.kind in ("evicted", "moved", "rejected"):
            word = note.kind
        elif note.kind in ("spared", "arrived"):
            word = ""
    return word
