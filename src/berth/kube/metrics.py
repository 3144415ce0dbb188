"""Everything that the scheduler counts. No label names a workload, so no token guards these."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, namespace="berth", registry=REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(name, meaning, namespace="berth", registry=REGISTRY)


def _histogram(name: str, meaning: str) -> Histogram:
    return Histogram(name, meaning, namespace="berth", registry=REGISTRY, buckets=_SECONDS)


LEADER = _gauge("leader", "1 while this process holds the Lease.")
CAUGHT_UP = _gauge("caught_up", "1 while every watch is current, so that decisions are made.")
WAITING_PODS = _gauge("waiting_pods", "Berth's pods that are not bound yet.")
PLACEHOLDERS = _gauge("placeholders", "Members of gangs that do not exist yet, and have room.")
STALE_AGENTS = _gauge("stale_agents", "Nodes scheduled by quantity, as their agent is stale.")
OPERATIONS = _gauge("operations", "Writes that are running, unsettled, or waiting their turn.")
QUEUE_FILE_BAD = _gauge("queue_file_bad", "1 while the queue file is invalid, or has been deleted.")

DECISIONS = _counter("decisions", "The engine's decisions.", "decision")
ADMISSION_CHECKS = _counter("admission_checks", "Answers to Kueue's workloads.", "answer")
BINDINGS = _counter("bindings", "Binding requests, by their answer.", "result")
CLAIM_WRITES = _counter("claim_writes", "Writes to device claims, by their answer.", "result")
CONDITIONS = _counter("conditions", "Writes of the PodScheduled condition.", "result")
EVICTIONS = _counter("evictions", "Evictions, by their outcome.", "result")
WORK_ATTEMPTS = _counter("errands", "Attempts at writes that are repeated.", "errand", "result")
EVENTS = _counter("events", "Kubernetes events.", "result")
LOCKS_CLEARED = _counter("locks_cleared", "Node locks that no plugin released.", "reason")
OTHER_SCHEDULERS = _counter(
    "rival_bindings", "Bindings by others that Berth should have made.", "kind"
)
SHADOW = _counter("shadow_comparisons", "How Berth compares with the one in charge.", "outcome")
SEARCH_STEPS = _counter("search_steps", "Attempts to place a pod, and steps of device searches.")

DECIDE_SECONDS = _histogram("decide_slice_seconds", "Time spent in one slice of decisions.")
PLACEMENT_SECONDS = _histogram("placement_seconds", "Time from a decision to its last write.")
