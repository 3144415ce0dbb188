"""The proofs that a job has no victims. Jobs that wait on one are not tried again while it stands.

A proof rests on some nodes and some queues. It is looked at again only after one of those has
changed, and then by counting; its jobs get their cycles once the count no longer rules them out.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from berth.engine.state import EngineState
from berth.engine.waiting.backlog import SharedAlarm
from berth.engine.waiting.sleepers import Sleeper
from berth.fit.columns import Mask
from berth.fit.hints import QueueingHint
from berth.queues.tree import Account

RETRY_INTERVAL = 15.0
_STAGGER = 0.02
"""Seconds between the reviews of two proofs, so that they do not all fall in one slice."""


Usage = list[tuple[Account, str]]
"""Accounts, each with a resource."""


class ProofBasis(NamedTuple):
    """All that could overturn a proof."""

    nodes: Mask | None
    """More room there, or another pod that could be evicted."""
    usage: Usage
    """A change in what these use."""
    hints: set[QueueingHint]


Prover = Callable[[], ProofBasis | None]
"""Proves the same again by counting, if it can."""


@dataclass(slots=True)
class _Proof:
    prove: Prover
    nodes: Mask | None = None
    as_of: int = 0
    usage: Usage = field(default_factory=list)
    used: list[tuple[int, int]] = field(default_factory=list)
    watch: Sleeper = field(default_factory=Sleeper)
    alarm: SharedAlarm = field(default_factory=SharedAlarm)


class NoVictims:
    """As a hint, it is touched when the rules change: a budget, or the queue file."""

    def __init__(self, state: EngineState, instant: bool) -> None:
        self._state, self._instant = state, instant
        self._proofs: dict[Hashable, _Proof] = {}

    def __bool__(self) -> bool:
        return bool(self._proofs)

    def alarm_for(self, key: Hashable, is_patient: bool) -> SharedAlarm | None:
        """What will ring when the proof falls. A patient job accepts one that awaits its review."""
        proof = self._proofs.get(key)
        return proof.alarm if proof and (is_patient or self._stands(proof)) else None

    def add(self, key: Hashable, basis: ProofBasis, prove: Prover) -> SharedAlarm:
        if (proof := self._proofs.get(key)) is None:
            self._review_later(key, len(self._proofs) * _STAGGER % RETRY_INTERVAL)
            proof = self._proofs[key] = _Proof(prove)
        proof.prove = prove
        self._rest_on(proof, basis)
        return proof.alarm

    def review_all(self) -> None:
        """Where no time passes, in place of the timers."""
        for key in list(self._proofs):
            self._holds(key)

    @contextmanager
    def set_aside(self) -> Iterator[set[str]]:
        """For the self-check. Yields the first pods of those waiting only on proofs that stand.

        Under one rule a pod may have a proof, and under another only the time of its next attempt.
        """
        proofs, self._proofs = self._proofs, {}
        waiting = [(self._stands(proof), {*proof.alarm.waiting()}) for proof in proofs.values()]
        fallen = [uids for stands, uids in waiting if not stands]
        proved = set[str]().union(*(uids for _, uids in waiting)).difference(*fallen)
        backlog, review = self._state.backlog, self._state.now + RETRY_INTERVAL
        try:
            yield {uid for uid in proved if not backlog.rings_by(uid, review)}
        finally:
            self._proofs = proofs

    def _stands(self, proof: _Proof) -> bool:
        changes = self._state.node_changes
        if not proof.watch.hints or proof.used != _used(proof.usage):
            return False
        if proof.nodes is not None and proof.as_of != changes.now:
            if proof.nodes[changes.since(proof.as_of)].any():
                return False
            proof.as_of = changes.now
        return True

    def _rest_on(self, proof: _Proof, basis: ProofBasis) -> None:
        proof.nodes, proof.as_of = basis.nodes, self._state.node_changes.now
        proof.usage, proof.used = basis.usage, _used(basis.usage)
        self._state.backlog.watch(proof.watch, {self, *basis.hints})

    def _holds(self, key: Hashable) -> bool:
        state, proof = self._state, self._proofs[key]
        if proof.alarm.listeners():
            if self._stands(proof):
                return True
            if basis := proof.prove():
                self._rest_on(proof, basis)
                return True
        del self._proofs[key]
        state.timers.cancel((NoVictims, key))
        state.backlog.watch(proof.watch, set())
        state.backlog.ring(proof.alarm)
        return False

    def _review_later(self, key: Hashable, sooner: float = 0) -> None:
        when = self._state.now + RETRY_INTERVAL - sooner
        if not self._instant:
            self._state.timers.set((NoVictims, key), when, partial(self._review, key))

    def _review(self, key: Hashable) -> None:
        if self._holds(key):
            self._review_later(key)


def _used(usage: Usage) -> list[tuple[int, int]]:
    return [(account.used.get(name, 0), account.revision) for account, name in usage]
