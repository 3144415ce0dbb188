"""Berth does not model these queues. A plan places a pod of one only if the queue would surely
admit all that waits in it, and would not choose its nodes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from berth.formats import other_queues as shapes
from berth.formats.files.inventory import Entry
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import Key, ancestors
from berth.formats.workloads.roles import QUEUE_NAME
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.gangs import Gang, GangKey
from berth.model.pod import Pod
from berth.model.quantities import read_list, whole
from berth.model.refusal import Refusal
from berth.model.resources import PODS, Resources

T = TypeVar("T", bound=schema.Object)


class Origin(NamedTuple):
    """What the objects that a pod comes from say of it."""

    labels: Mapping[str, str]
    """Those of its workloads, for what the pod's own leave unsaid."""
    is_submitted: bool
    """It comes from a manifest, which Kueue has yet to admit."""


class _Quota(NamedTuple):
    name: str
    sure: Resources | None = None
    """What it is sure to allow. None if it would do more than count."""
    refuses_others: bool = False
    """A resource that it does not list may not be asked for."""
    reserved: Resources = EMPTY
    """What its status says that it has admitted, which may be more than the input shows."""

    def allows(self, admitted: Counter[str], waiting: Counter[str]) -> bool:
        if self.sure is None:
            return False
        used = (admitted | Counter(self.reserved)) + waiting
        listed = (name for name in used if self.refuses_others and name != PODS)
        return all(used.get(name, 0) <= self.sure.get(name, 0) for name in (*self.sure, *listed))


class OtherQueues:
    """Marks the pods that Kueue, Volcano, KAI or an ElasticQuota might hold back."""

    def __init__(self, entries: Mapping[Key, Entry]) -> None:
        self._entries: dict[tuple[type, str, str], Entry] = {
            (type(entry.object), key.namespace, key.name): entry
            for key, entry in entries.items()
            if (key.group, key.kind) in shapes.KINDS
        }
        self._kinds = {kind for kind, _, _ in self._entries}
        local = (entry.object for entry in self._entries.values())
        self.has_kueue = shapes.ClusterQueue in self._kinds or any(map(_is_stopped, local))
        """Enough of its queues to tell anything."""
        self._workloads = {
            owner: entry.object
            for entry in self._entries.values()
            if isinstance(entry.object, shapes.KueueWorkload)
            for owner in ancestors(entry.object.metadata, {})[:1]
        }

    def has_workload(self, key: Key) -> bool:
        return key in self._workloads

    def not_admitted(self, key: Key) -> Refusal:
        """For a workload that Kueue keeps suspended, with Kueue's reason if the input has it."""
        workload = self._workloads.get(key)
        conditions = workload.status.conditions if workload and workload.status else None
        unmet = (
            each.message or each.reason
            for each in conditions or ()
            if each.type in ("QuotaReserved", "Admitted") and each.status == "False"
        )
        cause = next(filter(None, unmet), None)
        return Refusal("NotAdmitted", "Kueue has not admitted it" + (f": {cause}" if cause else ""))

    def judged(
        self, pods: list[Pod], origin: Callable[[int], Origin], gangs: Mapping[GangKey, Gang]
    ) -> list[Pod]:
        """The pods, with their queue among the `unmodelled` wherever it might matter."""
        if not self._kinds:
            return pods
        cluster_queue = cache(self._kueue)
        admitted: defaultdict[_Quota, Counter[str]] = defaultdict(Counter)
        asked: defaultdict[_Quota, Counter[str]] = defaultdict(Counter)
        waiting: defaultdict[_Quota, list[int]] = defaultdict(list)
        for at, pod in enumerate(pods):
            inherited, is_submitted = origin(at)
            labels = {**inherited, **pod.demand.labels}
            quotas = []
            if self.has_kueue and (kueue := cluster_queue(pod.namespace, labels.get(QUEUE_NAME))):
                if is_submitted:
                    quotas.append(kueue)
                elif QUEUE_NAME in labels:  # Kueue has admitted it, or holds it.
                    (asked if pod.obstacles else admitted)[kueue].update(pod.demand.resources)
            for quota in quotas:
                (admitted if pod.node else asked)[quota].update(pod.demand.resources)
                waiting[quota] += () if pod.node else (at,)
        pods = list(pods)
        for quota, positions in waiting.items():
            for at in () if quota.allows(admitted[quota], asked[quota]) else positions:
                pods[at] = replace(pods[at], unmodelled=(*pods[at].unmodelled, quota.name))
        return pods

    def _get(self, kind: type[T], name: str | None, namespace: str = "") -> T | None:
        entry = self._entries.get((kind, namespace, name or ""))
        return entry.object if entry and isinstance(entry.object, kind) else None

    def _amounts(self, owner: schema.Object, written: schema.ResourceList | None) -> Resources:
        """Zeros are kept: they allow nothing."""
        metadata = owner.metadata
        with self._entries[type(owner), metadata.namespace or "", metadata.name or ""]:
            amounts = read_list(written)
        return FrozenMap({**dict.fromkeys(amounts, 0), **whole(amounts)})

    def _kueue(self, namespace: str, named: str | None) -> _Quota | None:
        local = self._get(shapes.LocalQueue, name := named or "default", namespace)
        if not (local or named):
            return None
        queue = local and self._get(shapes.ClusterQueue, local.spec.cluster_queue)
        if not local or not queue or _is_stopped(local):
            return _Quota(f'Kueue\'s LocalQueue "{name}"')
        spec, title = queue.spec, f'Kueue\'s ClusterQueue "{queue.metadata.name}"'
        groups = [each.flavors for each in spec.resource_groups or () if each.flavors]
        if not _only_counts(spec) or not all(map(self._suits_any_node, groups)):
            return _Quota(title)
        nominal = self._amounts(queue, {it.name or "": it.nominal_quota for it in _first(groups)})
        taken = Counter[str]()
        for flavor in (queue.status and queue.status.flavors_reservation) or ():
            reserved = {each.name or "": each.total for each in flavor.resources or ()}
            taken.update(self._amounts(queue, reserved))
        return _Quota(title, nominal, refuses_others=True, reserved=FrozenMap(taken))

    def _suits_any_node(self, flavors: Sequence[shapes.FlavorAmounts]) -> bool:
        first, *others = (self._get(shapes.ResourceFlavor, each.name) for each in flavors)
        return first is not None and first.spec in (None, shapes.FlavorSpec()) and all(others)


def _is_stopped(queue: schema.Object) -> bool:
    return isinstance(queue, shapes.LocalQueue) and queue.spec.stop_policy not in (None, "None")


def _only_counts(spec: shapes.ClusterQueueSpec) -> bool:
    """In a cohort, others may have borrowed even its own quota."""
    checks = spec.admission_checks or spec.admission_checks_strategy is not None
    is_open = spec.namespace_selector == schema.LabelSelector()
    return (
        is_open
        and spec.stop_policy in (None, "None")
        and not (checks or spec.cohort or spec.cohort_name)
    )


def _first(groups: Sequence[Sequence[shapes.FlavorAmounts]]) -> Iterator[shapes.FlavorAmount]:
    return (amount for flavors in groups for amount in flavors[0].resources or ())
