"""Claims on devices: what they ask, and what they were given. Amounts are in thousandths."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.demand import NodeTerm, Toleration
from berth.model.devices import DeviceId
from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.objects import Allotment, ClusterObject
from berth.model.refusal import Refusal
from berth.model.resources import Resources

MAX_DEVICES = 32
"""In one claim's allocation."""
MAX_RESERVATIONS = 256
EXTENDED_ENTRY = "extended-resources"
"""Stands for a pod's own name for the claim that a scheduler makes for its extended resources."""


def quota_name(device_class: str) -> str:
    """The resource under which a class's devices count in a queue, as in a ResourceQuota."""
    return f"{device_class}.deviceclass.resource.k8s.io/devices"


class ClaimKey(NamedTuple):
    """Names a ResourceClaim."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Option(Value, frozen=True):
    """One way to meet a request."""

    name: str
    """`request`, or `request/subrequest`."""
    device_class: str
    count: int | None = 1
    """None asks for every device that matches."""
    selectors: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    capacity: FrozenMap[int] = EMPTY
    admin: bool = False


class Constraint(Value, frozen=True):
    """An attribute that the devices of some requests must share, or must differ in."""

    attribute: str
    distinct: bool = False
    requests: tuple[str, ...] = ()

    def covers(self, option: str) -> bool:
        return names_option(self.requests, option)


def names_option(requests: Collection[str], option: str) -> bool:
    """A request's name stands for all its options, and an empty list for all requests."""
    return not requests or option in requests or option.partition("/")[0] in requests


class ClaimSpec(Value, frozen=True):
    """The devices that a claim asks for."""

    requests: tuple[tuple[Option, ...], ...] = ()
    """For each request, its options in order of preference."""
    constraints: tuple[Constraint, ...] = ()
    obstacle: Refusal | None = None
    """Why it cannot be allocated whatever the devices. Its message follows the claim's name."""


class Result(Value, frozen=True):
    """One device that was given to one request."""

    request: str
    device: DeviceId
    admin: bool = False
    share: FrozenMap[int] | None = None
    """The capacity consumed, if the device is shared."""


class Allocation(Value, frozen=True):
    """All the devices of a claim, and the nodes from which they can be used."""

    results: tuple[Result, ...] = ()
    nodes: tuple[NodeTerm, ...] | None = None
    """One term must match. None allows every node."""


class Claim(ClusterObject, frozen=True):
    """A ResourceClaim."""

    namespace: str
    name: str
    uid: str
    spec: ClaimSpec
    allocation: Allocation | None = None
    reserved_for: tuple[str, ...] = ()
    owner: str | None = None
    """The UID of the pod for which it was made."""
    deleting: bool = False
    extended: bool = False
    """A scheduler made it for its owner's extended resources."""

    @property
    def key(self) -> ClaimKey:
        return ClaimKey(self.namespace, self.name)

    def without(self, pods: Collection[str]) -> "Claim":
        """As Kubernetes' claim controller leaves it once these pods are gone."""
        staying = tuple(uid for uid in self.reserved_for if uid not in pods)
        if staying == self.reserved_for:
            return self
        return replace(self, reserved_for=staying, allocation=self.allocation if staying else None)


class Assumption(ClusterObject, frozen=True):
    """An allocation that is being written. It counts until the claim shows it, or never will."""

    claim: ClaimKey
    allocation: Allocation

    @property
    def key(self) -> ClaimKey:
        return self.claim


class ClaimTemplate(ClusterObject, frozen=True):
    """Told to the engine only where no controller runs that would make the claims."""

    namespace: str
    name: str
    spec: ClaimSpec

    @property
    def key(self) -> ClaimKey:
        return ClaimKey(self.namespace, self.name)


class PodClaim(Value, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    entry: str
    """The pod's own name for it."""
    claim: str | None = None
    """None until one has been made from the template."""
    template: str | None = None
    made_for: str | None = None
    """The pod's UID, once it has a claim from the template. A copy of the pod, such as a gang's
    placeholder, has another UID, and needs a claim like this one rather than this one."""
    users: tuple[tuple[str, str], ...] = ()
    """The containers that name it, each with the one request that it uses, or "" for all."""
    spec: ClaimSpec | None = None
    """For a pod that stands for a replacement: it needs a new claim like this."""


class PodClaims(Value, frozen=True):
    """A pod's detail: all its claims, and the extended resources that may become one."""

    claims: tuple[PodClaim, ...]
    extended: str | None = None
    """The claim that serves a bound pod's extended resources."""
    spare: Resources = EMPTY
    """Where the pod has requests of its own: what they leave for its devices to take."""
    in_requests: bool = False
    """What its devices take of the node is among a bound pod's requests."""


class ExtendedRequest(Value, frozen=True):
    """One container's extended resource, as a request for devices of a class."""

    container: str
    resource: str
    option: Option


class Claimed(Value, frozen=True):
    """One claim within a grant."""

    entry: str
    key: ClaimKey
    uid: str
    allocation: Allocation | None
    """None only for a bound pod whose claim has not been seen allocated."""
    charged: tuple[str, ...] = ()
    """The class of each device that counts for this pod. A shared claim counts for one pod."""
    extended: tuple[ExtendedRequest, ...] = ()
    """For a claim that the scheduler must make before it binds the pod: its requests."""


class ClaimGrant(Allotment, frozen=True):
    """The claims that a pod holds, with their allocations."""

    pod: str
    claims: tuple[Claimed, ...]

    @property
    def charge(self) -> Resources:
        return FrozenMap(Counter(quota_name(name) for each in self.claims for name in each.charged))


class ClaimTakes(Value, frozen=True):
    """What the devices of one claim take of the node's own resources."""

    claim: ClaimKey
    containers: tuple[str, ...]
    mapped: FrozenMap[int]
    """The devices are these amounts, so only one pod can have the claim."""
    per_pod: FrozenMap[int]
    per_container: FrozenMap[int]

    @property
    def total(self) -> Counter[str]:
        parts = self.mapped, self.per_pod, *[self.per_container] * len(self.containers)
        return sum(map(Counter, parts), Counter())


class NodeResourceGrant(Allotment, frozen=True):
    """What a pod's claims take of its node, and how much of that is beyond its requests."""

    claims: tuple[ClaimTakes, ...]
    extra: Resources

    @property
    def charge(self) -> Resources:
        return self.extra
