"""What a pod takes from its node: effective requests and host ports."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

from berth.formats.kubernetes import schema
from berth.model.demand import ANY_ADDRESS, Demand, HostPort
from berth.model.frozen import FrozenMap
from berth.model.quantities import Millis, read_list, whole
from berth.model.refusal import Refusal
from berth.model.resources import CPU, MEMORY, PODS, Resources
from berth.model.versions import KubernetesVersion

HUGE_PAGES = "hugepages-"
STANDARD_RESOURCES = (CPU, MEMORY, "ephemeral-storage")

MOST_CONTAINERS = 256
MOST_RESOURCES = 64
MOST_SPREADS = 32


def is_pod_level(resource: str) -> bool:
    """Whether `spec.resources` may state it for the whole pod."""
    return resource in (CPU, MEMORY) or resource.startswith(HUGE_PAGES)


def requests_of(holder: schema.Container | schema.PodSpec | schema.ContainerStatus) -> Millis:
    return read_list(holder.resources.requests if holder.resources else None)


def limits_of(holder: schema.Container | schema.PodSpec) -> Millis:
    return read_list(holder.resources.limits if holder.resources else None)


def _sum(first: Millis, second: Millis) -> Millis:
    return first | {name: first.get(name, 0) + amount for name, amount in second.items()}


def _max(first: Millis, second: Millis) -> Millis:
    return first | {name: max(first.get(name, 0), amount) for name, amount in second.items()}


def peak(spec: schema.PodSpec, amounts: Callable[[schema.Container], Millis]) -> Millis:
    """The most that the containers need at once: each init container runs beside the sidecars
    before it, and the main containers beside all sidecars."""
    running: Millis = {}
    starting: Millis = {}
    for container in spec.init_containers or ():
        together = _sum(running, amounts(container))
        if container.is_sidecar:
            running = together
        else:
            starting = _max(starting, together)
    for container in spec.containers or ():
        running = _sum(running, amounts(container))
    return _max(running, starting)


def _is_infeasible(status: schema.PodStatus) -> bool:
    for condition in status.conditions or ():
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return status.resize == "Infeasible"


class Given(NamedTuple):
    """What a bound pod's status says that it has. During a resize, it asks for something else."""

    containers: tuple[schema.ContainerStatus, ...] = ()
    pod: schema.ContainerStatus | None = None
    infeasible: bool = False
    claims: tuple[schema.NodeAllocatableClaimStatus, ...] = ()
    by_totals: bool = False
    """From Kubernetes 1.37, old and new requests are compared as the pod's totals."""


NOTHING_GIVEN = Given()


def given_to(pod: schema.Pod, version: KubernetesVersion) -> Given:
    status = pod.status
    if status is None or not pod.spec.node_name:
        return NOTHING_GIVEN
    whole_pod, by_totals = None, version.minor >= 37
    if (by_totals or pod.spec.resources) and (status.resources or status.allocated_resources):
        whole_pod = schema.ContainerStatus(None, status.resources, status.allocated_resources)
    containers = (status.container_statuses or ()) + (status.init_container_statuses or ())
    return Given(
        containers,
        whole_pod,
        _is_infeasible(status),
        status.node_allocatable_resource_claim_statuses or (),
        by_totals,
    )


def effective_requests(spec: schema.PodSpec, given: Given = NOTHING_GIVEN) -> Resources:
    """During a resize a pod or container holds the most of its old and new requests, unless
    kubelet has found the new ones infeasible."""
    total = _by_totals(spec, given) if given.by_totals else _by_containers(spec, given)
    asked = requests_of(spec)
    pod_level = asked | _held(asked, given.pod, given)
    stated = pod_level if given.by_totals and asked else asked
    total |= {name: pod_level[name] for name in stated if is_pod_level(name)}
    return whole(_sum(total, read_list(spec.overhead)) | {PODS: 1000})


def _held(asked: Millis, status: schema.ContainerStatus | None, given: Given) -> Millis:
    if status is None:
        return asked
    has = _max(requests_of(status), read_list(status.allocated_resources))
    return has if given.infeasible else _max(has, asked)


def _by_containers(spec: schema.PodSpec, given: Given) -> Millis:
    statuses = {each.name: each for each in given.containers if each.resources is not None}
    for container in spec.init_containers or ():
        if not container.is_sidecar:
            statuses.pop(container.name, None)
    total = peak(spec, lambda each: _held(requests_of(each), statuses.get(each.name), given))
    return _with_claims(total, given)


def _by_totals(spec: schema.PodSpec, given: Given) -> Millis:
    asked = _with_claims(peak(spec, requests_of), given)
    if given.pod and given.pod.allocated_resources and requests_of(given.pod):
        return _held(asked, given.pod, given)
    statuses = {each.name: each for each in given.containers}

    def allocated(container: schema.Container) -> Millis:
        if (status := statuses.get(container.name)) and status.allocated_resources:
            return read_list(status.allocated_resources)
        return {} if given.infeasible else requests_of(container)

    def actuated(container: schema.Container) -> Millis:
        status = statuses.get(container.name)
        return (requests_of(status) if status else {}) or allocated(container)

    has = _max(_with_claims(peak(spec, allocated), given), peak(spec, actuated))
    return has if given.infeasible else _max(has, asked)


def _with_claims(total: Millis, given: Given) -> Millis:
    return reduce(_sum, (each for claim in given.claims for each in _claimed(claim)), total)


def spare_requests(spec: schema.PodSpec) -> Resources:
    """What the pod's own requests leave beyond its containers', for each that it states."""
    used = peak(spec, requests_of)
    spare = {name: own - used.get(name, 0) for name, own in requests_of(spec).items()}
    return FrozenMap(dict.fromkeys(spare, 0) | whole({k: n for k, n in spare.items() if n > 0}))


def _claimed(claim: schema.NodeAllocatableClaimStatus) -> Iterator[Millis]:
    yield read_list(claim.resources)
    for each in (*(claim.mapping or ()), *(claim.overhead or ())):
        for amount in (
            each.quantity,
            each.per_pod,
            *[each.per_container] * len(claim.containers or ()),
        ):
            yield read_list({each.name or "": amount})


def host_ports(spec: schema.PodSpec) -> tuple[HostPort, ...]:
    sidecars = [each for each in spec.init_containers or () if each.is_sidecar]
    ports = {
        (port.host_port, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
        for container in (*sidecars, *(spec.containers or ()))
        for port in container.ports or ()
        if port.host_port and port.host_port > 0
    }
    return tuple(HostPort(*port) for port in sorted(ports))


def too_broad(spec: schema.PodSpec, demand: Demand) -> tuple[Refusal, ...]:
    """Kubernetes sets no bound on what a pod asks for, and the work grows with the square."""
    for count, what, most in (
        (len(spec.every_container), "containers", MOST_CONTAINERS),
        (len(demand.resources), "kinds of resource", MOST_RESOURCES),
        (len(demand.spread), "spread constraints", MOST_SPREADS),
    ):
        if count > most:
            message = f"it has {count:,} {what}; the limit is {most}"
            return (Refusal("PodTooLarge", message, final=True),)
    return ()
