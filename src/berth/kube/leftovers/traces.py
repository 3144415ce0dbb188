"""What Berth itself wrote, and would have cleared away had it gone on running."""

from collections.abc import Collection, Iterator

from berth.formats.dra.writing import reserved_only_for
from berth.formats.gangs.conventions import RESERVATION
from berth.formats.hami import locks
from berth.formats.kubelet import annotations as agent
from berth.formats.yunikorn import stand_ins
from berth.kube.leftovers.objects import Objects
from berth.kube.leftovers.pods import waits_for
from berth.kube.leftovers.report import Kubectl, Leftover, NodeLock


def node_locks(
    objects: Objects, now: float, berth_runs: bool, kubectl: Kubectl
) -> Iterator[NodeLock]:
    """A line tests the lock's value first, so it cannot remove one that was taken since."""
    nodes = [each.metadata for each in objects.nodes]
    for node, lock, who, verdict in locks.survey(nodes, objects.pods, now, berth_runs=berth_runs):
        path = f"/metadata/annotations/{lock.kind.key.replace('/', '~1')}"
        patch = [{"op": "test", "path": path, "value": lock.value}, {"op": "remove", "path": path}]
        yield NodeLock(
            node=node.name or "",
            key=lock.kind.key,
            owner=str(who) if who else None,
            state=verdict.name.lower(),
            why=verdict.value,
            command=None if verdict is locks.Verdict.HELD else kubectl.patch("Node", node, patch),
        )


def webhooks(objects: Objects, kubectl: Kubectl) -> Iterator[Leftover]:
    """Helm removes them. They stay if Berth's namespace is deleted instead."""
    services = {(each.metadata.namespace, each.metadata.name) for each in objects.services}
    for kind, configurations in objects.webhooks.items():
        for each in configurations:
            called = filter(None, (hook.client_config.service for hook in each.webhooks))
            if any((service.namespace, service.name) not in services for service in called):
                delete = kubectl.on("delete", kind, each.metadata)
                yield Leftover.of(kind, each.metadata, "it calls a Service that is gone", delete)


def reservations(
    objects: Objects, schedulers: Collection[str], kubectl: Kubectl
) -> Iterator[Leftover]:
    waiting = {pod.metadata.uid for pod in objects.pods if waits_for(schedulers, pod)}
    for claim in objects.claims:
        consumers = claim.status.reserved_for or ()
        others = [each for each in consumers if each.uid not in waiting]
        if len(others) < len(consumers):
            version = {"metadata": {"resourceVersion": claim.metadata.resource_version}}
            patch = version | reserved_only_for(others)
            line = kubectl.patch("ResourceClaim", claim.metadata, patch, "--subresource=status")
            why = "it is reserved for a pod that was never bound"
            yield Leftover.of("ResourceClaim", claim.metadata, why, line)


def on_pods(objects: Objects, kubectl: Kubectl) -> Iterator[Leftover]:
    for pod in objects.pods:
        metadata = pod.metadata
        if stand_ins.owner_of(pod):
            delete = kubectl.on("delete", "Pod", metadata)
            yield Leftover.of("Pod", metadata, "it stands in for a gang's member", delete)
        elif RESERVATION in (metadata.annotations or ()):
            line = kubectl.on("annotate", "Pod", metadata, f"{RESERVATION}-")
            yield Leftover.of("Pod", metadata, f"it is annotated with {RESERVATION}", line)


def on_nodes(objects: Objects, kubectl: Kubectl) -> Iterator[Leftover]:
    for node in (each.metadata for each in objects.nodes):
        annotations = node.annotations or {}
        if keys := [key for key in (locks.NOTE, *agent.ANNOTATIONS) if key in annotations]:
            line = kubectl.on("annotate", "Node", node, *(f"{key}-" for key in keys))
            yield Leftover.of("Node", node, f"it is annotated with {', '.join(keys)}", line)


def leases(objects: Objects, now: float, kubectl: Kubectl) -> Iterator[Leftover]:
    for lease in (each.metadata for each in objects.leases if not each.is_held(now)):
        yield Leftover.of("Lease", lease, "nobody holds it", kubectl.on("delete", "Lease", lease))
