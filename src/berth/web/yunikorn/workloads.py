"""Applications and nodes, with their pods."""

import math
from collections import Counter

import msgspec

from berth.engine.api import Engine, PodView, nonzero, pod_view, pods_of
from berth.model.node import HOSTNAME_LABEL, Node
from berth.model.resources import Resources
from berth.queues.states import ApplicationState
from berth.queues.tree import Application
from berth.web.yunikorn import wire
from berth.web.yunikorn.wire import PARTITION, Json, Pacer, amounts, encoded, nanoseconds, present

ENDED = (ApplicationState.COMPLETED, ApplicationState.FAILED, ApplicationState.REJECTED)


async def application(engine: Engine, pacer: Pacer, subject: Application) -> msgspec.Raw:
    # It may move on while its pods are listed.
    state, log, path, refusal = subject.state, tuple(subject.log), subject.path, subject.refusal
    user = subject.first.submission.user
    requests, allocations = [], []
    pending: Counter[Resources] = Counter()
    held: Counter[Resources] = Counter()
    async for uid in pacer.over(pods_of(engine, subject)):
        if (pod := pod_view(engine, uid)) is None:
            continue
        if pod.node:
            allocations.append(_allocation(engine, pod))
            held[pod.resources] += not pod.is_placeholder
        else:
            requests.append(_request(pod))
            pending[pod.resources] += 1
    moves = [(when, to) for when, to in log if to is not ApplicationState.NEW]
    started = next((when for when, to in log if to is ApplicationState.RUNNING), 0)
    fields = present(
        applicationState=state,
        user=user.name,
        groups=user.groups,
        submissionTime=nanoseconds(subject.submitted),
        startTime=round(started * 1000),
        finishedTime=state in ENDED and nanoseconds(log[-1][0]),
        usedResource=_total(held),
        pendingResource=_total(pending),
        requests=requests,
        allocations=allocations,
        rejectedMessage=refusal and refusal.message,
        stateLog=[{"time": nanoseconds(t), "applicationState": to} for t, to in moves],
    )
    names = {"applicationID": subject.id, "partition": PARTITION, "queueName": path or ""}
    return encoded(names | fields)


def reserved_nodes(engine: Engine) -> set[str]:
    return {node for each in engine.reservations.nominations.values() for node in each.nodes}


def node(engine: Engine, subject: Node, reserved: set[str]) -> msgspec.Raw:
    views = (pod_view(engine, held.pod.uid) for held in engine.cache.on(subject.name))
    pods = [view for view in views if view]
    ours = [view for view in pods if view.application is not None]
    others = [view for view in pods if view.application is None]
    allocated = _total(Counter(view.pod.demand.resources for view in ours))
    occupied = _total(Counter(view.pod.demand.resources for view in others))
    capacity = amounts(subject.allocatable)
    fields = present(
        hostName=subject.labels.get(HOSTNAME_LABEL, subject.name),
        attributes=dict(subject.labels),
        capacity=capacity,
        allocated=allocated,
        occupied=occupied,
        available={
            name: amount - allocated.get(name, 0) - occupied.get(name, 0)
            for name, amount in capacity.items()
        },
        utilized=wire.percentages(allocated, capacity),
        allocations=[_allocation(engine, view) for view in ours],
        foreignAllocations=[encoded({**_about(view), "nodeId": view.node}) for view in others],
    )
    flags = {"schedulable": not subject.cordoned, "isReserved": subject.name in reserved}
    return encoded({"nodeID": subject.name} | flags | fields)


def _total(counts: Counter[Resources]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for resources, count in counts.items():
        for name, amount in resources.items():
            total[name] += amount * count
    return amounts(nonzero(total))


def _about(view: PodView) -> Json:
    pod = view.pod
    tags = {"kubernetes.io/meta/namespace": pod.namespace, "kubernetes.io/meta/podName": pod.name}
    return {
        "allocationKey": pod.uid,
        "allocationTags": tags,
        "resource": wire.encoded_amounts(view.resources),
        "priority": str(pod.priority),
    } | present(
        applicationId=view.application,
        requestTime=view.application and math.isfinite(pod.created) and nanoseconds(pod.created),
        taskGroupName=pod.membership and pod.membership.role,
        placeholder=view.is_placeholder,
        originator=view.is_first,
    )


def _allocation(engine: Engine, view: PodView) -> msgspec.Raw:
    preempted = view.pod.uid in engine.evictions.evicted
    return encoded(_about(view) | present(nodeId=view.node, preempted=preempted))


def _request(view: PodView) -> msgspec.Raw:
    log = [{"message": str(reason)} for reason in view.reasons]
    return encoded(_about(view) | present(allocationLog=log, schedulingAttempted=bool(log)))
