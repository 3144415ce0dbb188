"""A cluster in the making, and the parts that running and waiting work are made of."""

import itertools
from dataclasses import dataclass, field
from random import Random

from tests.support.busy.pools import DRIVER, GPU, POD_GROUP, POOLS
from tests.support.busy.teams import Teams, queue_of

PRIORITIES = (0, 0, 0, 100, 100, 500, 1000)
SHARE_MIB = (2000, 3000, 4000, 5000, 6000, 8000, 10000, 12000, 16000)
_TOLERATIONS = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
_VERSIONS = {
    "DeviceClass": "resource.k8s.io/v1",
    "Topology": "kueue.x-k8s.io/v1beta2",
    "ResourceClaim": "resource.k8s.io/v1",
    "ResourceClaimTemplate": "resource.k8s.io/v1",
    "ResourceSlice": "resource.k8s.io/v1",
    "PodGroup": "scheduling.x-k8s.io/v1alpha1",
}


@dataclass
class Room:
    """What a node has left, in thousandths of a core and MiB."""

    node: str
    cpu: int
    mib: int


@dataclass(frozen=True)
class Template:
    """What the pods of a job have in common."""

    team: str
    app: str
    pool: str | None
    cpu: int
    mib: int
    priority: int
    limits: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    more_spec: dict = field(default_factory=dict)

    def metadata(self):
        labels = {"applicationId": self.app, "app": self.app, "queue": queue_of(self.team)}
        return {"labels": labels | self.labels, "annotations": self.annotations}

    def spec(self, claim=None):
        limits = {name: str(amount) for name, amount in self.limits.items()}
        # Limits are requests too, as the API server defaults them.
        resources = {"requests": {"cpu": f"{self.cpu}m", "memory": f"{self.mib}Mi", **limits}}
        spec = {
            "schedulerName": "berth",
            "priority": self.priority,
            "nodeSelector": {"pool": self.pool} if self.pool else {},
            "tolerations": [] if self.pool == "cpu" else _TOLERATIONS,
            "containers": [{"name": "main", "image": "app", "resources": resources}],
            **self.more_spec,
        }
        if limits:
            resources["limits"] = limits
        if claim:
            resources["claims"] = [{"name": "gpus"}]
            spec["resourceClaims"] = [{"name": "gpus", "resourceClaimName": claim}]
        return spec


def claim_spec(cards):
    exactly = {"deviceClassName": DRIVER, "count": cards}
    return {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}


class Draft:
    def __init__(self, size, seed, options):
        self.size, self.seed, self.options = size, seed, options
        self.random, self.items = Random(seed), []
        self.teams = Teams(size, self.random)
        self.rooms = {pool: [] for pool in POOLS}
        self._serial = itertools.count()

    def add(self, kind, name, namespace=None, metadata=None, **rest):
        where = {"namespace": namespace} if namespace else {}
        metadata = {"name": name, **where, **(metadata or {})}
        version = _VERSIONS.get(kind, "v1")
        self.items.append({"apiVersion": version, "kind": kind, "metadata": metadata, **rest})

    def add_pod(self, name, template, room=None, *, claim=None, owner=None, status=None):
        """A pod that runs in `room`, or else waits. Returns its UID."""
        uid, spec, below = self.new_name("uid"), template.spec(claim), self.random.randrange
        day = 1 + below(20) if room else 28
        created = f"2026-01-{day:02}T{below(24):02}:{below(60):02}:{below(60):02}Z"
        metadata = {"uid": uid, "creationTimestamp": created, **template.metadata()}
        if owner:
            metadata["ownerReferences"] = [owner]
        if room:
            spec["nodeName"] = room.node
            room.cpu -= template.cpu
            room.mib -= template.mib
            assert min(room.cpu, room.mib) >= 0, room
        status = {"phase": "Running" if room else "Pending", **(status or {})}
        self.add("Pod", name, template.team, metadata, spec=spec, status=status)
        return uid

    def add_group(self, name, team, members):
        """Returns its members' labels."""
        self.add("PodGroup", name, team, spec={"minMember": members})
        return {POD_GROUP: name}

    def new_name(self, stem):
        return f"{stem}-{next(self._serial)}"

    def priority(self):
        return self.random.choice(PRIORITIES)

    def cpu_and_mib(self, pool, cards):
        """For so many cards, in the steps that people write."""
        node = POOLS[pool]
        cpus = [n for n in (2, 4, 6, 8, 10, 12, 16, 20) if n * node.cards < node.cpus - 2]
        gibs = [n for n in (16, 24, 32, 48, 64, 96, 120, 128, 200) if n * node.cards < node.gib - 4]
        return cards * 1000 * self.random.choice(cpus), cards * 1024 * self.random.choice(gibs)
