"""The cluster as the watches show it, turned into the engine's events."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from berth.engine.api import (
    Event,
    NamespaceGone,
    NamespaceSeen,
    NodeGone,
    NodeSeen,
    ObjectGone,
    ObjectSeen,
    PodGone,
    PodSeen,
    QueuesSeen,
)
from berth.formats.kubernetes import schema
from berth.formats.objects.nodes import to_namespace, to_node
from berth.formats.objects.pods import PodReader
from berth.formats.topology import compute_domains
from berth.formats.webhook.policy import Policy
from berth.formats.webhook.rules import Case
from berth.formats.yunikorn import stand_ins
from berth.kube import heap, metrics
from berth.kube.api import NAMESPACES, NODES, PODS, Client, Ref, Reflector, Resource
from berth.kube.watch.compute_domains import ComputeDomainPods
from berth.kube.watch.jobs import JOBS, Jobs, StoredJob
from berth.kube.watch.objects import BUDGETS, ObjectWatches
from berth.kube.watch.scope import Scope
from berth.kube.watch.version import VersionWatch
from berth.kube.watch.volcano import VolcanoConfig
from berth.model.gangs import PriorityClass
from berth.model.pod import Pod
from berth.model.queues import NOBODY
from berth.model.vendors import VENDORS, Vendor
from berth.model.versions import KubernetesVersion
from berth.operations.waiting import as_long_as

POD_SCHEDULED = "PodScheduled"
SHAPES_KEPT = 60.0
"""Seconds, and at most twice as many, after the last pod of a shape was read."""
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
_NOT_FAILED = "status.phase!=Failed"
"""A pod that leaves a selector is reported as it last matched, so success must stay inside."""


class ObservedPod(NamedTuple):
    """A pod at one version. Every write to a pod is conditional on the version that it saw."""

    pod: Pod
    version: str
    condition: schema.Condition | None
    """Its `PodScheduled` condition."""


class NodeHandler(Protocol):
    """Is told of each stored node before the engine is."""

    def node_seen(self, stored: schema.Node) -> None: ...

    def node_gone(self, name: str) -> None: ...


class PodHandler(Protocol):
    """Is told of each stored pod before the engine is."""

    def pod_seen(self, stored: schema.Pod) -> None: ...

    def pod_gone(self, uid: str) -> None: ...


class Follower(Protocol):
    """Has watches of its own, which decisions depend on as well."""

    @property
    def lag(self) -> str | None: ...

    @property
    def problems(self) -> list[str]: ...


class ClusterView:
    """Runs the watches. `deliver` gets every bound pod, and the unbound ones that `scope` owns."""

    def __init__(self, client: Client, scope: Scope, deliver: Callable[[Event], object]) -> None:
        self.waiting: dict[str, ObservedPod] = {}
        """Berth's unbound pods, by UID. It is brought up to date before `deliver` is called."""
        self.node_handlers: list[NodeHandler] = []
        self._jobs = Jobs(self._pod_seen)
        self.pod_handlers: list[PodHandler] = [self._jobs]
        """They read what the model leaves out, and are told before `deliver` is called."""
        self.followers: list[Follower] = []
        self.vendors: Sequence[Vendor] = VENDORS
        self.objects = ObjectWatches(client, deliver)
        self.version = VersionWatch(client, self._version_seen)
        self._volcano = VolcanoConfig(client, self.objects, scope.volcano_config, deliver)
        self._scope, self._deliver, self._reader = scope, deliver, PodReader()
        domains = ComputeDomainPods(self._reader.compute_domains, self._pod_seen)
        self.pod_handlers.append(domains)
        self.objects.handlers[compute_domains.KIND].append(domains)
        self._out_of_scope: set[str] = set()
        """The nodes that are not Berth's."""
        self._succeeded: set[str] = set()
        self._namespaces: dict[str, schema.Metadata] = {}
        """Only with a webhook, which routes by them."""
        if scope.webhook:
            self._reader.trusts = scope.webhook.trusts
        follow: Callable[..., Reflector[Any]] = partial(Reflector, client)
        self._reflectors = (
            follow(NODES, schema.Node, self.node_seen, self._node_gone),
            follow(NAMESPACES, schema.Namespace, self._namespace_seen, self._namespace_gone),
            follow(PRIORITY_CLASSES, schema.PriorityClass, self._class_seen, self._class_gone),
            follow(JOBS, StoredJob, self._jobs.job_seen, self._jobs.job_gone),
            follow(PODS, schema.Pod, self._pod_seen, self._pod_gone, fields=_NOT_FAILED),
        )

    async def run(self) -> None:
        metrics.CAUGHT_UP.set_function(lambda: not self.lag)
        metrics.WAITING_PODS.set_function(lambda: len(self.waiting))
        configuration = self._scope.configuration
        try:
            if configuration:
                await configuration.loaded.wait()
                configuration.listeners.add(self._configure)
                self._configure()
            if self._scope.devices:
                self.vendors = await self._scope.devices.vendors()
                self._reader.share_by(self.vendors)
            async with asyncio.TaskGroup() as tasks:
                *others, pods = self._reflectors
                tasks.create_task(self.objects.run())
                tasks.create_task(self._volcano.run())
                tasks.create_task(self.version.run())
                tasks.create_task(self._forget_old_shapes())
                for reflector in others:
                    tasks.create_task(reflector.run())
                # How a pod is read depends on them.
                await as_long_as(lambda: self.version.lag or any(map(_lag_of, others)))
                tasks.create_task(pods.run())
        finally:
            if configuration:
                configuration.listeners.discard(self._configure)
            for gauge in (metrics.CAUGHT_UP, metrics.WAITING_PODS):
                gauge.set_function(lambda: 0)

    @property
    def lag(self) -> str | None:
        """Why the view cannot be trusted just now, if it cannot."""
        configuration = self._scope.configuration
        lags = map(_lag_of, self._reflectors)
        return (
            (configuration.unusable if configuration else None)
            or next(filter(None, lags), None)
            or self.version.lag
            or self.objects.lag
            or self._volcano.lag
            or next(filter(None, (each.lag for each in self.followers)), None)
        )

    @property
    def pods_version(self) -> str:
        return self._reflectors[-1].version

    @property
    def problems(self) -> list[str]:
        """All that cannot be followed, whether or not decisions wait for it."""
        broken = (each.resource.plural for each in self._reflectors if each.error)
        others = (each for it in (self.objects, *self.followers) for each in it.problems)
        return [*(f"cannot follow {plural}" for plural in broken), *others]

    @property
    def objection_to_evictions(self) -> str | None:
        if not self.objects.is_current(BUDGETS):
            return "the disruption budgets are not known"
        if self._scope.configuration and not self._scope.configuration.is_known:
            return "it is not known whether there is a queue file"
        return None

    def objection_to_evicting(self, pod: Pod) -> str | None:
        if pod.node in self._out_of_scope:
            return "its node has left --node-selector"
        return self.objection_to_evictions

    async def catch_up(self) -> None:
        await as_long_as(lambda: self.lag)

    def read(self, stored: schema.Pod) -> ObservedPod | None:
        """None for a finished pod."""
        pod = self._reader.read(stored, self._jobs.told(stored))
        if pod is None:
            return None
        pod = self._jobs.applied(stored, pod)
        conditions = (stored.status and stored.status.conditions) or ()
        is_ours = self._scope.owns(pod) and pod.node not in self._out_of_scope
        return ObservedPod(
            self._scope.with_node_selector(pod) if is_ours else self._scope.as_foreign(pod),
            stored.metadata.resource_version or "",
            next((each for each in conditions if each.type == POD_SCHEDULED), None),
        )

    def read_ended(self, stored: schema.Pod) -> Pod | None:
        """As it was while it ran. None if it was not Berth's."""
        pod = self._reader.convert(stored, job=self._jobs.told(stored))
        return pod if self._scope.owns(pod) and pod.node not in self._out_of_scope else None

    def read_template(self, written: schema.Pod) -> Pod:
        """One of Berth's pods that does not exist yet."""
        return self._scope.with_node_selector(self._reader.convert(written, stored=False))

    def would_own(self, written: schema.Pod) -> bool:
        """Whether a pod made from this would be Berth's, by name or through its webhook."""
        scope, namespace = self._scope, written.namespace
        if scope.covers(written.spec.scheduler_name or "default-scheduler", namespace):
            return True
        if scope.webhook is None or namespace in scope.webhook.skipped:
            return False
        metadata = self._namespaces.get(namespace, schema.NO_METADATA)
        policy = Policy(
            namespace,
            scope.webhook,
            scope.settings.admission,
            schema.strings(metadata.annotations),
            namespace_labels=schema.strings(metadata.labels),
            vendors=self.vendors,
        )
        return Case("Pod", written, None, False, NOBODY, policy, {}).is_for_berth

    def wrote(self, before: ObservedPod | None, reply: schema.Pod) -> None:
        """Take a write's reply ahead of the watch, so that the next write does not conflict."""
        if before and self.waiting.get(before.pod.uid) is before:
            after = self.read(reply)
            if after and before.pod.asks_the_same(after.pod):
                self.waiting[before.pod.uid] = after

    def node_seen(self, stored: schema.Node) -> None:
        for handler in self.node_handlers:
            handler.node_seen(stored)
        node = to_node(stored, self.vendors, time.time())
        if self._scope.nodes.matches(node.labels):
            self._out_of_scope.discard(node.name)
        else:
            self._out_of_scope.add(node.name)
        self._deliver(NodeSeen(node))

    async def _forget_old_shapes(self) -> None:
        """Each job has labels of its own, so memory would else grow for thousands of jobs."""
        while True:
            await asyncio.sleep(SHAPES_KEPT)
            self._reader.memo.age()
            heap.trim()

    def _configure(self) -> None:
        assert self._scope.configuration is not None
        settings = self._scope.settings
        self._reader.unique_applications = settings.admission.generate_unique_app_id
        self._reader.reads_task_groups = not settings.disable_gang_scheduling
        self._deliver(QueuesSeen(self._scope.configuration.queues))

    def _pod_seen(self, stored: schema.Pod) -> None:
        seen = self.read(stored)
        if seen is None:
            self._pod_succeeded(stored)
            return
        for handler in self.pod_handlers:
            handler.pod_seen(stored)
        if seen.pod.node:
            self.waiting.pop(seen.pod.uid, None)
            self._deliver(PodSeen(seen.pod))
        elif self._scope.owns(seen.pod) and stand_ins.owner_of(stored) is None:
            self.waiting[seen.pod.uid] = seen
            self._deliver(PodSeen(seen.pod))

    def _pod_succeeded(self, stored: schema.Pod) -> None:
        """A member counts for its gang even if it ended before this term, so its life is retold."""
        pod = self._reader.convert(stored, job=self._jobs.told(stored))
        if pod.membership and self._scope.owns(pod) and pod.uid not in self._succeeded:
            self._succeeded.add(pod.uid)
            self._deliver(PodSeen(replace(pod, node=None, terminating=False)))
        self._leave(PodGone(pod.uid, succeeded=True))

    def _pod_gone(self, ref: Ref) -> None:
        self._succeeded.discard(ref.uid)
        self._leave(PodGone(ref.uid))

    def _leave(self, gone: PodGone) -> None:
        self.waiting.pop(gone.uid, None)
        for handler in self.pod_handlers:
            handler.pod_gone(gone.uid)
        self._deliver(gone)

    def _version_seen(self, version: KubernetesVersion) -> None:
        self._reader.version = version
        self._deliver(ObjectSeen(version))

    def _class_seen(self, stored: schema.PriorityClass) -> None:
        self._deliver(ObjectSeen(self._reader.class_seen(stored)))

    def _class_gone(self, ref: Ref) -> None:
        self._reader.class_gone(ref.name)
        self._deliver(ObjectGone(PriorityClass, ref.name))

    def _node_gone(self, ref: Ref) -> None:
        self._out_of_scope.discard(ref.name)
        for handler in self.node_handlers:
            handler.node_gone(ref.name)
        self._deliver(NodeGone(ref.name))

    def _namespace_seen(self, stored: schema.Namespace) -> None:
        if self._scope.webhook:
            self._namespaces[stored.name] = stored.metadata
        self._deliver(NamespaceSeen(to_namespace(stored)))

    def _namespace_gone(self, ref: Ref) -> None:
        self._namespaces.pop(ref.name, None)
        self._deliver(NamespaceGone(ref.name))


def _lag_of(reflector: Reflector[Any]) -> str | None:
    resource, error = reflector.resource, reflector.error
    if error is None:
        return None if reflector.synced.is_set() else f"listing {resource.plural}"
    # Pods carry their own priority, and a group whose class is unknown is not evicted.
    if resource is PRIORITY_CLASSES and error.status == HTTPStatus.FORBIDDEN:
        return None
    if resource is JOBS:  # They only sharpen holds and estimates.
        return None
    return f"cannot follow {resource.plural}"
