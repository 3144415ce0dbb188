"""The rules that a plan must keep. Each yields the kind of a fault, and what has it.

A new rule is a function, listed in `_RULES`.
"""

from collections import Counter, defaultdict

from tests.support.busy.outcome import Outcome, by_node, by_queue
from tests.support.busy.pools import (
    DEVICES,
    GPU_CORES,
    GPU_MEMORY,
    RANK,
    SLICE_LEVEL,
    SLICE_SIZE,
    TOPOLOGY,
    ZONE,
)
from tests.support.busy.teams import OVERSPENT


def faults(cluster, plan, dialect=None):
    """By kind, the faults of `plan`, the parsed output of `berth plan -o json`. Empty if clean.

    With a `dialect`, the plan is of the cluster `translated`, whose shares the checker cannot know.
    """
    outcome, found = Outcome(cluster, plan), defaultdict(list)
    if dialect == "kai":  # It has no limit on the memory of shared cards.
        outcome.queues = {
            path: it for path, it in outcome.queues.items() if GPU_MEMORY not in it.most
        }
    if dialect in ("proportion", "koordinator"):  # Their parents limit nothing.
        outcome.queues = {path: it for path, it in outcome.queues.items() if path.count(".") > 1}
    for rule in _RULES + (() if dialect else _RULES_OF_THE_QUEUE_FILE):
        for kind, subject in rule(outcome):
            found[kind].append(subject)
    return dict(found)


def _grouped(pods, key):
    groups = defaultdict(list)
    for pod in pods:
        if name := key(pod):
            groups[name].append(pod)
    return groups


def _answers(outcome):
    answers = Counter(pod.name for pod in outcome.answered)
    for pod in outcome.pods.values():
        if answers[pod.name] != (0 if pod.ran else 1):
            yield "not answered once", pod.name
    for pod in outcome.waiting:
        if pod.answer["evicts"]:
            yield "evicts but waits", pod.name
        if not pod.codes:
            yield "no reason", pod.name
    for pod in outcome.answered:
        if "WouldPreempt" in pod.codes:
            yield "waits with WouldPreempt", pod.name


def _grants(outcome):
    for pod in outcome.placed:
        if outcome.nodes[pod.node].labels["pool"] != pod.pool:
            yield "wrong pool", pod.name
        if [node for node, _ in pod.devices] != [pod.node] * pod.asks.get(DEVICES, 0):
            yield "wrong devices", pod.name
        wanted = [(pod.asks[GPU_MEMORY], pod.asks[GPU_CORES])] if GPU_MEMORY in pod.asks else []
        if [(share.mib, share.cores) for share in pod.shares] != wanted:
            yield "wrong share", pod.name


def _claim_terms(outcome):
    for pod in outcome.placed:
        if not pod.claim:
            continue
        # A device that does not exist overfills its node.
        given = [outcome.attributes[it] for it in pod.devices if it in outcome.attributes]
        only_h200 = "selectors" in pod.claim["requests"][0]["exactly"]
        if only_h200 and any(each["productName"]["string"] != "H200" for each in given):
            yield "device not selected", pod.name
        if "constraints" in pod.claim and len({each["numaNode"]["int"] for each in given}) > 1:
            yield "devices across NUMA nodes", pod.name


def _nodes(outcome):
    for node in outcome.nodes:
        if names := outcome.overflow(node, {}):
            yield "node overfull", f"{node}: {names}"


def _gangs(outcome):
    for gang, members in _grouped(outcome.pods.values(), lambda pod: pod.gang).items():
        running = [pod for pod in members if outcome.runs(pod)]
        if 0 < len(running) < len(members):
            yield "partial gang", gang
        domains = {
            outcome.nodes[pod.node].labels[level]
            for pod in running
            if (level := pod.metadata["annotations"].get(TOPOLOGY))
        }
        if len(domains) > 1:
            yield "gang across domains", gang


def _slices(outcome):
    racks = defaultdict(set)
    for pod in outcome.running:
        if size := (notes := pod.metadata["annotations"]).get(SLICE_SIZE):
            number = int(pod.metadata["labels"][RANK]) // int(size)
            racks[f"{pod.gang}/{number}"].add(outcome.nodes[pod.node].labels[notes[SLICE_LEVEL]])
    yield from (("slice across racks", name) for name, own in racks.items() if len(own) > 1)


def _is_stopped(outcome, pod):
    return outcome.has_history and pod.metadata["namespace"] == OVERSPENT and pod.gpus


def _budgets(outcome):
    for pod in outcome.answered:
        if _is_stopped(outcome, pod) and pod.answer["state"] == "placed":
            yield "placed on a spent budget", pod.name
        if "BudgetSpent" in pod.codes and pod.metadata["namespace"] != OVERSPENT:
            yield "budget is not spent", pod.name


def _spread(outcome):
    spreading = (pod for pod in outcome.running if "topologySpreadConstraints" in pod.spec)
    zones = defaultdict(set)
    for node in outcome.nodes.values():
        zones[node.labels["pool"]].add(node.labels[ZONE])
    for app, pods in _grouped(spreading, lambda pod: pod.metadata["labels"]["app"]).items():
        [rule] = pods[0].spec["topologySpreadConstraints"]
        counts = Counter(outcome.nodes[pod.node].labels[ZONE] for pod in pods)
        skew = max(counts.values()) - min(counts[zone] for zone in zones[pods[0].pool])
        if rule["whenUnsatisfiable"] == "DoNotSchedule" and skew > rule["maxSkew"]:
            yield "skew", app
        if "affinity" in pods[0].spec and len({pod.node for pod in pods}) < len(pods):
            yield "anti-affinity", app


def _maximums(outcome):
    before = by_queue(pod for pod in outcome.pods.values() if pod.ran)
    for path, queue in outcome.queues.items():
        for name, most in queue.most.items():
            if (used := outcome.in_queues[path][name]) > max(most, before[path][name]):
                yield "queue above its maximum", f"{path}: {used} {name} of {most}"


def _victims(outcome):
    for name, times in Counter(victim.name for victim, _ in outcome.evictions).items():
        if times > 1:
            yield "victim twice", name
    for victim, preemptor in outcome.evictions:
        pair = f"{victim.name} for {preemptor.name}"
        if not victim.ran:
            yield "victim did not run", pair
        if "ownerReferences" in victim.metadata:
            yield "victim is a daemon", pair


def _laws_of_preemption(outcome):
    for victim, preemptor in outcome.evictions:
        pair = f"{victim.name} for {preemptor.name}"
        lead = preemptor.spec["priority"] - victim.spec["priority"]
        equals_may_go = outcome.queues and victim.queue != preemptor.queue
        if lead < 0 or (lead == 0 and not equals_may_go):
            yield "victim's priority", pair
        if not outcome.queues:
            continue
        if victim.queue == preemptor.queue:
            yield "victim in the same leaf", pair
        used, guaranteed = outcome.in_queues[victim.queue], outcome.queues[victim.queue].guaranteed
        if any(victim.asks.get(name) and used[name] < least for name, least in guaranteed.items()):
            yield "victim below its guarantee", pair


def _needless_victims(outcome):
    """Those that could be put back, a gang as a whole, with the rest of the plan unchanged."""
    for name, pods in _grouped(outcome.victims.values(), lambda pod: pod.gang or pod.name).items():
        if (
            all(pod.node for pod in pods)
            and not any(outcome.overflow(node, more) for node, more in by_node(pods).items())
            and outcome.has_quota_for(pods)
        ):
            yield "needless victim", name


def _missed_room(outcome):
    """Only for lone pods that need nothing but counted resources, from a plugin or a class."""
    for pod in outcome.waiting:
        if pod.gang or pod.claim or GPU_MEMORY in pod.asks or _is_stopped(outcome, pod):
            continue
        if "topologySpreadConstraints" in pod.spec or "RoomIsReserved" in pod.codes:
            continue
        if outcome.has_quota_for([pod]):
            pool = (name for name, node in outcome.nodes.items() if node.labels["pool"] == pod.pool)
            if node := next((it for it in pool if not outcome.overflow(it, pod.takes())), None):
                yield "waits but fits", f"{pod.name} on {node}, told {pod.codes}"


_RULES = (
    _answers,
    _grants,
    _claim_terms,
    _nodes,
    _gangs,
    _slices,
    _spread,
    _maximums,
    _victims,
)
_RULES_OF_THE_QUEUE_FILE = (_budgets, _laws_of_preemption, _needless_victims, _missed_room)
