"""How a pod names a dialect's queue."""

from berth.formats.dialects.elastic_quota import KOORDINATOR
from berth.formats.kubernetes import schema
from berth.model.dialects import Dialect, QueueRef

KAI_QUEUE = "kai.scheduler/queue"
KAI_PREEMPTIBILITY = "kai.scheduler/preemptibility"
KAI_GROUP = "pod-group-name"
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
VOLCANO_GROUPS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
VOLCANO_SCHEDULER, KOORDINATOR_SCHEDULER = "volcano", "koord-scheduler"
KAI_SCHEDULER = "kai-scheduler"
SCHEDULERS = {VOLCANO_SCHEDULER: Dialect.VOLCANO, KAI_SCHEDULER: Dialect.KAI}
LABELS = frozenset((KAI_QUEUE, KOORDINATOR + "name", KOORDINATOR + "preemptible"))
"""With the gangs' annotations and `SCHEDULERS`, all that can make `named_queue` find one."""


def kai_preemptible(word: str | None) -> bool | None:
    return {"preemptible": True, "non-preemptible": False}.get(word or "")


def named_queue(pod: schema.Pod) -> QueueRef | None:
    """Its scheduler's name settles the dialect. Failing that, its labels and annotations do."""
    labels, annotations = pod.metadata.labels or {}, pod.metadata.annotations or {}
    dialect = SCHEDULERS.get(pod.spec.scheduler_name or "")
    is_volcanos = any(key in annotations for key in (VOLCANO_QUEUE, *VOLCANO_GROUPS))
    if dialect is Dialect.VOLCANO or (is_volcanos and not dialect):
        return QueueRef(Dialect.VOLCANO, annotations.get(VOLCANO_QUEUE) or "")
    if dialect or KAI_QUEUE in labels or KAI_GROUP in annotations:
        preemptible = kai_preemptible(labels.get(KAI_PREEMPTIBILITY))
        return QueueRef(Dialect.KAI, labels.get(KAI_QUEUE) or "", preemptible)
    if LABELS.isdisjoint(labels):
        return None
    preemptible = labels.get(KOORDINATOR + "preemptible") != "false"
    return QueueRef(Dialect.KOORDINATOR, labels.get(KOORDINATOR + "name") or "", preemptible)
