"""Exclusive CPUs, and the devices and memory that kubelet aligns with them.

Kubelet makes the choice, so a grant is a prediction until the node's agent reports the real one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from berth.fit.capacity import Capacity, Order
from berth.fit.columns import Floats, Integers, Mask, Memo, NodeStamps
from berth.fit.cpus.admission import Answers, Kubelet, Usage
from berth.fit.cpus.columns import NumaColumns
from berth.fit.cpus.rejection import Rejection
from berth.fit.cpus.reports import held_by, news, usage_of
from berth.fit.hints import Changed, QueueingHints, StaleNode
from berth.fit.ledger import Draft, NodeChange, PinsCpus
from berth.fit.predicates import Amount, Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.cpus import (
    Asks,
    Containers,
    CpuRequest,
    Locality,
    Machine,
    Pinning,
    Report,
    StaleAgent,
    peak,
)
from berth.model.frozen import EMPTY, FrozenMap, of_type
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.resources import CPU, MEMORY, is_bytes

NO_AGENT = Refusal("NoAgent", "scheduled by quantity, as no agent reports the cores")
STALE_AGENT = Refusal("StaleAgent", "scheduled by quantity, as the agent is stale")
KEPT_FOR_GANG = Refusal(
    "RoomIsHeld", "kubelet would then refuse a gang's member whose room is kept", curable=True
)

_PLACEHOLDER: Asks = ()
"""The need of every placeholder. It is not screened, as it may be kept by quantity alone."""
_NO_REPORT = Report()
_TAKEN = ("cpus", "taken")
"""A hint for the needs that less room can help."""


@dataclass(slots=True)
class _Host:
    kubelet: Kubelet | None = None
    report: Report = _NO_REPORT
    stale: bool = False
    pinnings: list[Pinning] = field(default_factory=list)
    summed: Usage | None = None
    """`usage`, until the next change."""

    @property
    def judge(self) -> Kubelet | None:
        """None for a node that is scheduled by quantity."""
        return None if self.stale else self.kubelet

    @property
    def usage(self) -> Usage:
        if self.summed is None:
            strays = [self.report.pods[uid] for uid in self.report.strays]
            self.summed = usage_of(self.kubelet, self.report, self.pinnings + strays)
        return self.summed


class _Rule(NamedTuple):
    """What the nodes in one predicate have in common."""

    code: str
    name: str
    curable: bool
    fickle: bool


@dataclass(slots=True)
class _Survey:
    """Every node's answer to one need."""

    rule_numbers: Integers
    """0 where the pod is admitted."""
    available: Integers
    rules: dict[_Rule, int] = field(default_factory=dict)
    as_of: int = 0


class CpuLedger(PinsCpus[Asks, Pinning]):
    """Refuses a node whose kubelet would not admit the pod, and predicts its CPUs."""

    reads = (StaleAgent,)

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._hosts: list[_Host] = []
        self.stamps = NodeStamps()
        self._stale: set[str] = set()
        self._managed: Counter[str] = Counter()
        """By resource, how many nodes manage it."""
        self._kubelets: Memo[Machine, Kubelet] = Memo(Kubelet)
        self._needs: Memo[Asks, Asks | None] = Memo(self._managed_part, limit=4096)
        self._answers = Answers()
        self._surveys: Memo[Asks, _Survey] = Memo(self._blank_survey, limit=256)
        self._columns = NumaColumns(lambda column: self._hosts[column].usage)

    def screens_exactly(self, need: Asks) -> bool:
        return False

    def need(self, pod: Pod) -> Asks | None:
        if self._managed and (containers := of_type(Containers, pod.details)):
            need = self._needs[containers.asks]
            return _PLACEHOLDER if need and pod.is_placeholder else need
        return None

    def admits(self, need: Asks, column: int) -> bool:
        """For a single node, `propose` is the quickest test there is."""
        return True

    def screen(self, need: Asks, nodes: Mask) -> None:
        if need != _PLACEHOLDER:
            self._columns.screen(need, nodes)

    def predicates(self, need: Asks) -> Iterator[Predicate]:
        """Exact, unlike the screen, so that a node is counted under kubelet's own verdict."""
        if need == _PLACEHOLDER:
            return
        survey = self._survey(need)
        for rule, number in sorted(survey.rules.items()):
            if not (passes := survey.rule_numbers != number).all():
                yield Predicate(
                    passes=passes,
                    hints=(self, Changed.ROOM, *[_TAKEN] * rule.fickle),
                    refusal=partial(self._refusal_among, need, survey.available),
                    miss=partial(self._miss, need),
                    hopeless=None if rule.curable else partial(np.logical_not, passes),
                )

    def hints(self, need: Asks) -> QueueingHints:
        return (self, _TAKEN) if self._is_fickle(need) else (self,)

    def capacity(self, need: Asks, capacity: Capacity) -> None:
        capacity.exact = False
        capacity.depends_on_order(Order.ON_NODE)
        if need == _PLACEHOLDER:
            return
        survey, refused = self._survey(need), np.zeros_like(capacity.nodes)
        for rule, number in survey.rules.items():
            if not rule.curable:
                capacity.nodes &= survey.rule_numbers != number
            elif not rule.fickle:
                refused |= survey.rule_numbers == number
        capacity.monotone &= not self._is_fickle(need)
        capacity.needs_leaving(need, refused, Pinning)
        self._columns.add_limits(need, capacity)

    def propose(self, need: Asks, pod: Pod, draft: Draft) -> Pinning | Refusal | None:
        host = self._hosts[draft.column]
        if (kubelet := host.judge) is None:
            return None
        if need == _PLACEHOLDER:
            return self._keep_room(kubelet, pod, host)
        outcome = self._outcome(need, pod, host, host.usage)
        if isinstance(outcome, Pinning) and self._turned_away(kubelet, host, outcome):
            return KEPT_FOR_GANG
        return outcome

    def locality(self, need: Asks, pod: Pod, column: int) -> Locality:
        host = self._hosts[column]
        if need == _PLACEHOLDER or host.judge is None or host.judge.static is None:
            return EMPTY
        outcome = self._outcome(need, pod, host, host.usage)
        return host.judge.locality(outcome) if isinstance(outcome, Pinning) else EMPTY

    def answer_beside(
        self, pod: Pod, node: str, held: Iterable[Pinning]
    ) -> Pinning | Refusal | None:
        """Kubelet's answer, were `held` all that the node's pods had."""
        need, host = self.need(pod), self._hosts[self._table.columns[node]]
        if not need:
            return None
        return self._outcome(need, pod, host, usage_of(host.kubelet, host.report, list(held)))

    def adopt(self, pod: Pod, earlier: Pinning | None) -> Pinning | None:
        if not self._managed or (column := self._table.columns.get(pod.node or "")) is None:
            return None
        host = self._hosts[column]
        if (kubelet := host.kubelet) is None or not kubelet.managed:
            return None
        return held_by(pod, kubelet, host.report, host.pinnings, earlier)

    def take(self, grant: Pinning, column: int) -> QueueingHints:
        self._hosts[column].pinnings.append(grant)
        self._changed(column)
        return (_TAKEN,)

    def release(self, grant: Pinning, column: int) -> QueueingHints:
        self._hosts[column].pinnings.remove(grant)
        self._changed(column)
        return ()

    def observe(self, change: NodeChange) -> QueueingHints:
        column, old, new = change
        if column == len(self._hosts):
            self._hosts.append(_Host())
            self._surveys.clear()
        host, details = self._hosts[column], new.details if new else ()
        machine, known = of_type(Machine, details), host.kubelet and host.kubelet.machine
        earlier, host.report = host.report, of_type(Report, details) or _NO_REPORT
        if old and new and machine == known:
            if host.report == earlier:
                return ()
            self._changed(column)
            return self, *news(new.name, earlier, host.report)
        self._count(host.kubelet, -1)
        host.kubelet = self._kubelets[machine] if machine else None
        self._count(host.kubelet, 1)
        self._set_stale(column, new is not None and new.name in self._stale)
        return (self, StaleNode(new.name)) if new and (machine or known) else ()

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> QueueingHints:
        cluster_object = new or old
        assert isinstance(cluster_object, StaleAgent)
        (self._stale.add if new else self._stale.discard)(cluster_object.node)
        if (column := self._table.columns.get(cluster_object.node)) is not None:
            self._set_stale(column, new is not None)
        return (self,)

    def usage(self, column: int) -> tuple[Usage, int]:
        return self._hosts[column].usage, len(self._hosts[column].pinnings)

    def misalignment(self, pod: Pod) -> Floats | None:
        need = self.need(pod)
        return self._columns.misalignment(need) if need else None

    def caveats(self, pod: Pod, nodes: Mask) -> Iterator[Reason]:
        containers = of_type(Containers, pod.details)
        if containers is None or not (self.need(pod) or CPU in peak(containers.asks)):
            return
        for refusal, concerned in self._by_quantity.items():
            if count := int(np.count_nonzero(concerned & nodes)):
                yield Reason(refusal, count)

    def kubelet(self, column: int) -> Kubelet | None:
        return self._hosts[column].kubelet

    @cached_property
    def _by_quantity(self) -> dict[Refusal, Mask]:
        absent = np.array([host.kubelet is None for host in self._hosts], dtype=np.bool_)
        stale = np.array([host.stale for host in self._hosts], dtype=np.bool_)
        return {NO_AGENT: absent, STALE_AGENT: stale & ~absent}

    def _is_fickle(self, need: Asks) -> bool:
        return any(kubelet.is_fickle(need) for kubelet in self._kubelets.values())

    def _set_stale(self, column: int, stale: bool) -> None:
        self._hosts[column].stale = stale
        self._columns.put(column, self._hosts[column].judge)
        self.__dict__.pop("_by_quantity", None)
        self._changed(column)

    def _outcome(self, need: Asks, pod: Pod, host: _Host, usage: Usage) -> Pinning | Refusal | None:
        if (kubelet := host.judge) is None:
            return None
        answer = self._answers[kubelet, need, usage]
        if isinstance(answer, Rejection):
            return self._answers.refusal(kubelet, need, answer)
        containers = of_type(Containers, pod.details)
        assert containers is not None
        return answer.pinning(containers.names) if any(answer.cpus) or answer.numa else None

    def _keep_room(self, kubelet: Kubelet, pod: Pod, host: _Host) -> Pinning | Refusal | None:
        """Where only a size is known, what kubelet could never admit may yet come in parts."""
        containers = of_type(Containers, pod.details)
        need = containers and self._needs[containers.asks]
        if not (containers and need):
            return None
        if not any(containers.names) and not self._answers.is_curable(kubelet, need):
            return None
        kept = Pinning(kept_for=need)
        return self._turned_away(kubelet, host, kept) or kept

    def _turned_away(self, kubelet: Kubelet, host: _Host, newcomer: Pinning) -> Refusal | None:
        """Kubelet cannot see placeholders, so their members must be admitted after the newcomer."""
        if not (awaited := [each.kept_for for each in (*host.pinnings, newcomer) if each.kept_for]):
            return None
        return self._answers.refusal_of_any(kubelet, awaited, host.usage.plus(newcomer))

    def _changed(self, column: int) -> None:
        self._hosts[column].summed = None
        self.stamps.touch(column)
        self._columns.touch(column)

    def _count(self, kubelet: Kubelet | None, sign: int) -> None:
        if kubelet:
            self._managed += Counter(dict.fromkeys(kubelet.managed, sign))
            self._needs.clear()

    def _managed_part(self, asks: Asks) -> Asks | None:
        def kept(ask: CpuRequest) -> CpuRequest:
            amounts = ask.amounts.items()
            managed = [
                (r, n) for r, n in amounts if (MEMORY if is_bytes(r) else r) in self._managed
            ]
            return CpuRequest(FrozenMap(managed), ask.role)

        part = tuple(map(kept, asks))
        return part if any(ask.amounts for ask in part) else None

    def _blank_survey(self, need: Asks) -> _Survey:
        return _Survey(*np.zeros((2, len(self._hosts)), dtype=np.int64))

    def _survey(self, need: Asks) -> _Survey:
        survey = self._surveys[need]
        for column in self.stamps.since(survey.as_of).tolist():
            host = self._hosts[column]
            survey.rule_numbers[column] = 0
            if (kubelet := host.judge) is None:
                continue
            if isinstance(answer := self._answers[kubelet, need, host.usage], Rejection):
                curable = self._answers.is_curable(kubelet, need)
                rule = _Rule(answer.code, answer.rule, curable, kubelet.is_fickle(need))
                survey.rule_numbers[column] = survey.rules.setdefault(rule, len(survey.rules) + 1)
                survey.available[column] = answer.available
        survey.as_of = self.stamps.now
        return survey

    def _rejection(self, need: Asks, column: int) -> tuple[Kubelet, Rejection]:
        host = self._hosts[column]
        assert host.kubelet is not None
        answer = self._answers[host.kubelet, need, host.usage]
        assert isinstance(answer, Rejection)
        return host.kubelet, answer

    def _refusal_among(self, need: Asks, available: Integers, refused: Mask) -> Refusal:
        nearest = self._table.highest(np.where(refused, available, -np.inf))
        kubelet, rejection = self._rejection(need, nearest)
        return self._answers.refusal(kubelet, need, rejection)

    def _miss(self, need: Asks, column: int) -> Miss:
        kubelet, rejection = self._rejection(need, column)
        hint = self._answers.advised(kubelet, need, rejection).fix
        resource, unit = rejection.rule, 1000 if rejection.rule == CPU else 1
        wanted = max(each.amounts.get(resource, 0) for each in need)
        amount = Amount(resource, wanted * unit, rejection.available * unit) if wanted else None
        return Miss(f"would refuse it: {rejection.problem}", hint, amount=amount)
