"""Persistent volumes, their claims, and what storage drivers say of themselves."""

from typing import Literal

from berth.model.demand import NodeTerm
from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.objects import Allotment, ClusterObject, Named, Namespaced
from berth.model.selectors import EVERYTHING, Labels, Selector

ClaimKey = tuple[str, str]
"""A namespace and a name. A claim that is only planned has its pod's UID for a namespace."""

ONE_POD = "ReadWriteOncePod"
MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})

GA_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
ZONE_LABELS = (*GA_LABELS, *GA_LABELS.values())


class Reach(Value, frozen=True):
    """The nodes from which some storage can be used."""

    terms: tuple[NodeTerm, ...] | None = None
    """One must match. None stands for every node."""
    zones: FrozenMap[tuple[str, ...]] = EMPTY
    """By zone or region label, the values allowed. A node with no such label at all passes."""


ANYWHERE = Reach()


class Disk(Value, frozen=True):
    """What counts toward a node's attach limit."""

    driver: str
    handle: str | ClaimKey
    """A volume that is yet to be made goes by its claim."""


class VolumeRequest(Value, frozen=True):
    """What a claim wants of a volume."""

    storage_class: str | None
    """None stands for the cluster's default class, and an empty name for no class."""
    size: int
    modes: tuple[str, ...] = ()
    block: bool = False
    selector: Selector = EVERYTHING
    attributes_class: str = ""


class VolumeClaim(Namespaced, frozen=True):
    """A PersistentVolumeClaim."""

    uid: str
    ask: VolumeRequest
    volume: str = ""
    bound: bool = False
    """The controller has confirmed `volume`."""
    selected_node: str = ""
    lost: bool = False
    deleting: bool = False
    owner: str | None = None
    """The UID of the pod that controls it."""


class Volume(Named, frozen=True):
    """A PersistentVolume."""

    storage_class: str
    size: int
    modes: tuple[str, ...] = ()
    block: bool = False
    attributes_class: str = ""
    labels: Labels = EMPTY
    reach: Reach = ANYWHERE
    disk: Disk | None = None
    claim: ClaimKey | None = None
    claim_uid: str = ""
    """Empty if it is reserved for whichever claim has that name."""
    available: bool = True
    deleting: bool = False

    @property
    def is_free(self) -> bool:
        return self.available and not self.deleting and self.claim is None

    def can_hold(self, ask: VolumeRequest) -> bool:
        """All that is asked of a volume that is reserved for the claim."""
        alike = self.block == ask.block and self.attributes_class == ask.attributes_class
        return alike and self.size >= ask.size and not self.deleting

    def suits(self, ask: VolumeRequest) -> bool:
        has_modes = all(mode in self.modes for mode in ask.modes)
        return has_modes and self.can_hold(ask) and ask.selector.matches(self.labels)


class StorageClass(Named, frozen=True):
    """Who provisions a class's volumes, when, and where."""

    provisioner: str = ""
    """Empty if its volumes are all made by hand."""
    waits: bool = False
    """`volumeBindingMode: WaitForFirstConsumer`."""
    reach: Reach = ANYWHERE
    default: bool = False
    created: float = 0.0


class StorageDriver(Named, frozen=True):
    """A CSIDriver, and whether it reports its capacity."""

    reports_capacity: bool = False
    is_required: bool = False
    """Even a node without a CSINode must not get its volumes."""


class NodeDrivers(ClusterObject, frozen=True):
    """A CSINode: the drivers on a node, and their attach limits."""

    node: str
    limits: FrozenMap[int | None] = EMPTY
    """For each driver that has registered there, how many volumes it can attach, if it says."""

    @property
    def key(self) -> str:
        return self.node


class StoragePool(Namespaced, frozen=True):
    """A CSIStorageCapacity: the room that a driver has left for new volumes."""

    storage_class: str
    nodes: Selector
    free: int | None = None
    largest: int | None = None

    def covers(self, sizes: list[int], assumed: int) -> bool:
        largest = (self.free or 0) if self.largest is None else self.largest
        if max(sizes) > largest:
            return False
        # A thin pool may allow one volume that is larger than its free space.
        return self.free is None or assumed + sum(sizes) <= max(self.free, largest)


class Attachment(Named, frozen=True):
    """A VolumeAttachment, which counts against a limit even after its pod has gone."""

    node: str
    driver: str
    volume: str


class PodVolume(Value, frozen=True):
    """A pod's reference to a volume claim, or its template for one."""

    name: str
    """The claim's, if it is `named`; otherwise the volume's, as replicas share this value."""
    kind: Literal["named", "ephemeral", "member"] = "named"
    """A `member` of a StatefulSet has a claim from each of the set's templates."""
    template: VolumeRequest | None = None
    """In a plan, what the claim will ask once a controller has made it."""

    def claim_name(self, pod: str) -> str:
        if self.kind == "named":
            return self.name
        return f"{pod}-{self.name}" if self.kind == "ephemeral" else f"{self.name}-{pod}"


class PodVolumes(Value, frozen=True):
    """A pod's detail: its volumes that need a claim."""

    volumes: tuple[PodVolume, ...]


class DiskMount(Value, frozen=True):
    """A disk that is named in a pod itself."""

    kind: str
    name: str
    shared: bool = False
    """Other pods on the node may mount it in the same way."""

    def __str__(self) -> str:
        return f'"{self.name}"'


class InlineDisks(Value, frozen=True):
    """The disks that a pod names without a claim."""

    mounts: tuple[DiskMount, ...] = ()
    attached: tuple[Disk, ...] = ()


class Use(Value, frozen=True):
    """One claim of one pod, and where its data is or will be."""

    key: ClaimKey
    uid: str = ""
    ask: VolumeRequest | None = None
    """With its class resolved. None if the claim is not known."""
    volume: str = ""
    node: str = ""
    """The node for which a volume is to be made, if there is no `volume` yet."""


class VolumeGrant(Allotment, frozen=True):
    """The volumes that a pod uses on its node."""

    pod: str
    uses: tuple[Use, ...]
    inline: tuple[Disk, ...] = ()
