"""Machines, jobs and queue files: in plain figures for the judge, and as Berth reads them."""

import json
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.objects.nodes import to_node
from berth.formats.objects.pods import PodReader
from berth.model import volumes
from berth.model.claims import Claim, ClaimSpec, Constraint, Option, quota_name
from berth.model.demand import NodeTerm
from berth.model.devices import Attribute, Device, DeviceClass, Slice
from berth.model.frozen import FrozenMap
from berth.model.gangs import Gang
from berth.model.selectors import Selector
from berth.model.topology import Topology, TopologyConstraint
from tests.support import machines, objects, shares
from tests.support.queues import queues

HOST, ZONE, YUNIKORN = "kubernetes.io/hostname", "zone", "yunikorn.apache.org/"
CARD_MEMORY, CARD_SLOTS = 16000, 3
NUMA_CPUS = ((1, 7, 2, 8), (3, 9, 4, 10, 5, 11))
"""Siblings side by side. The core 0,6 is reserved."""
ATTACH_LIMIT = 2
GANG_TIMEOUT = 100
LEAVES = ("p.a", "p.b", "c", "d")
"""The last comes and goes, and has no limits."""
QUOTA_NAMES = {"cpu": "vcore", "gpus": quota_name("gpu"), "share": shares.MEM}


class Machine(NamedTuple):
    name: str
    zone: str
    cpu: int
    tier: str
    gpus: int
    """For claims; each pair has a root of its own. A machine with any also has one NIC."""
    cards: int
    """For shares."""
    static: bool
    """Its kubelet hands out whole cores within one NUMA node."""
    disks: tuple[int, ...]
    tainted: bool = False
    cordoned: bool = False

    def node(self, held):
        cards = [shares.card(name, CARD_MEMORY, count=CARD_SLOTS) for name in self.card_names]
        document = shares.card_node(
            self.name,
            *cards,
            labels={ZONE: self.zone, "tier": self.tier},
            taints=[{"key": "special", "effect": "NoSchedule"}] * self.tainted,
            unschedulable=self.cordoned,
        )
        document["status"]["allocatable"]["cpu"] = str(self.cpu)
        if self.static:
            rules = machines.static("full-pcpus-only", policy="single-numa-node", reserved="0,6")
            report = {uid: {"main": ",".join(map(str, sorted(it)))} for uid, it in held.items()}
            layout = machines.machine(2, 2, 6)
            document["metadata"]["annotations"] |= machines.annotations(layout, rules, report)
        return to_node(msgspec.convert(document, schema.Node))

    @property
    def card_names(self):
        return [f"{self.name}-card{number}" for number in range(self.cards)]

    def cluster_objects(self):
        """Those that come and go with the node."""
        yield volumes.NodeDrivers(self.name, FrozenMap({"csi": ATTACH_LIMIT}))
        for driver, count in {"gpu": self.gpus, "nic": 1}.items() if self.gpus else ():
            roots = (FrozenMap({"sim/root": Attribute("int", n // 2)}) for n in range(count))
            devices = tuple(Device(f"{driver}{n}", self.name, it) for n, it in enumerate(roots))
            yield Slice(f"{self.name}-{driver}", driver, self.name, 1, 1, self.name, devices)

    def volumes(self):
        for number, size in enumerate(self.disks):
            where = reach(HOST, self.name)
            yield volumes.Volume(f"{self.name}-disk{number}", "local", size, reach=where)


class Job(NamedTuple):
    name: str
    queue: str
    cpu: int
    priority: int = 0
    size: int = 1
    gang: str = ""
    """`Strict` for a pod group, and `Soft` or `Hard` for task groups."""
    minimum: int = 0
    topology: str = ""
    """`required` or `preferred`, of one zone; or `sliced`, with each two members in one."""
    time_limit: int = 0
    foreign: bool = False
    tier: str = ""
    tolerant: bool = False
    port: bool = False
    app: str = ""
    apart: bool = False
    """From the job's other pods, by node."""
    shuns: str = ""
    """An app that must not run on its node."""
    near: str = ""
    """An app that must run in its zone."""
    spread: bool = False
    """Its app, over the zones."""
    gpus: int = 0
    one_root: bool = False
    nic: str = ""
    """A claim that it shares with other jobs."""
    share: int = 0
    share_cores: int = 0
    pinned: bool = False
    disk: str = ""
    """A storage class, or `solo` for the one claim that is ReadWriteOncePod."""
    disk_size: int = 0
    keeps_disk: bool = False
    """A pod's replacement has the same claim."""

    def disk_claim(self, uid):
        if self.disk == "solo":
            return "solo"
        return uid.rpartition("-")[0] if self.keeps_disk else f"{uid}-data"

    def claim_spec(self):
        same = (Constraint("sim/root"),) * self.one_root
        return ClaimSpec(((Option("r", "gpu", self.gpus),),), same)

    def pod_group(self):
        return Gang(
            "default",
            f"coscheduling/{self.name}",
            self.minimum,
            timeout=GANG_TIMEOUT,
            priority=self.priority,
            disruption="All" if self.cpu == 2 else "Minimum",
        )

    def pod(self, uid, member, *, claim_made=False):
        """`uid` is `JOB-MEMBER-SERIAL`, and its name too."""
        limits = shares.gpu(self.share, self.share_cores) if self.share else {}
        size = {"cpu": str(self.cpu), "memory": "64Mi"}
        placing = {
            "nodeSelector": {"tier": self.tier} if self.tier else {},
            "tolerations": [{"key": "special", "operator": "Exists"}] * self.tolerant,
        }
        document = objects.pod(
            uid,
            **size,
            resources=limits | (size if self.pinned else {}),
            labels={"applicationId": self.name, "queue": f"root.{self.queue}", "app": self.app},
            priority=self.priority + 1000 * (self.gang == "Strict"),  # Its group's counts.
            schedulerName="other" if self.foreign else "berth",
            **placing,
            **self._neighbours(),
            **self._claims(uid),
        )
        [container] = document["spec"]["containers"]
        container["resources"]["requests"] |= limits
        container["ports"] = [{"hostPort": 80}] * self.port
        metadata = document["metadata"]
        metadata |= {"uid": uid, "annotations": self._notes(member, size | limits, placing)}
        if self.gang == "Strict":
            metadata["labels"]["scheduling.x-k8s.io/pod-group"] = self.name
        if claim_made:
            made = {"name": "gpus", "resourceClaimName": f"{uid}-gpus"}
            document["status"] = {"resourceClaimStatuses": [made]}
        pod = _reader.read(msgspec.convert(document, schema.Pod))
        if self.topology == "sliced" and self.gang == "Strict":
            own = (TopologyConstraint(ZONE, True, f"slice {member // 2}"),)
            return replace(pod, membership=replace(pod.membership, topology=own, rank=member))
        return pod

    def _neighbours(self):
        def term(key, **labels):
            return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}

        apart = [term(HOST, applicationId=self.name)] * self.apart
        required = "requiredDuringSchedulingIgnoredDuringExecution"
        spread = term(ZONE, app=self.app) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        return {
            "topologySpreadConstraints": [spread] * self.spread,
            "affinity": {
                "podAffinity": {required: [term(ZONE, app=self.near)] * bool(self.near)},
                "podAntiAffinity": {
                    required: apart + [term(HOST, app=self.shuns)] * bool(self.shuns)
                },
            },
        }

    def _claims(self, uid):
        claims = [{"name": "gpus", "resourceClaimTemplateName": "gpus"}] * bool(self.gpus)
        claims += [{"name": "nic", "resourceClaimName": self.nic}] * bool(self.nic)
        source = {"ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
        if self.keeps_disk or self.disk == "solo":
            source = {"persistentVolumeClaim": {"claimName": self.disk_claim(uid)}}
        return {"resourceClaims": claims, "volumes": [{"name": "data", **source}] * bool(self.disk)}

    def _notes(self, member, size, placing):
        notes = {"berth/time-limit": f"{self.time_limit}s"} if self.time_limit else {}
        if self.topology in ("required", "preferred"):
            notes[f"kueue.x-k8s.io/podset-{self.topology}-topology"] = ZONE
        if self.gang in ("Soft", "Hard"):
            roles = {"lead": 1, "work": self.minimum - 1}.items()
            groups = [{"name": r, "minMember": n, "minResource": size, **placing} for r, n in roles]
            notes[f"{YUNIKORN}task-groups"] = json.dumps(groups)
            notes[f"{YUNIKORN}task-group-name"] = "work" if member else "lead"
            notes[f"{YUNIKORN}schedulingPolicyParameters"] = (
                f"gangSchedulingStyle={self.gang} placeholderTimeoutInSeconds={GANG_TIMEOUT}"
            )
        return notes


class QueueFile(NamedTuple):
    maxima: dict
    """By queue, then by field of `Job`."""
    guarantees: dict
    most_applications: int
    """Of the queue `c`."""
    fair: bool
    has_last_leaf: bool
    shrinks: bool

    def config(self):
        def queue(path, **more):
            bounds = {"max": self.maxima[path], "guaranteed": self.guarantees[path]}
            resources = {k: {QUOTA_NAMES[n]: v[n] for n in v} for k, v in bounds.items() if v}
            properties = {"quota.preemption.delay": "20s"} if self.shrinks else {}
            properties |= more.pop("properties", {})
            return {"name": path[-1], "resources": resources, "properties": properties, **more}

        fair = {"application.sort.policy": "fair"} if self.fair else {}
        tree = [
            queue("p", queues=[queue("p.a"), queue("p.b")]),
            queue("c", maxapplications=self.most_applications, properties=fair),
            *[{"name": "d"}] * self.has_last_leaf,
        ]
        shrinking = f"preemption: {{quotapreemptionenabled: {json.dumps(self.shrinks)}}}"
        return queues(json.dumps(tree)[1:-1], more=shrinking)


_reader = PodReader()


def reach(label, value):
    return volumes.Reach((NodeTerm(Selector.of({label: value})),))


def fixtures():
    """The classes and shared claims that every history has."""
    yield Topology("Kueue", "net", (ZONE, "tier"))
    for name in ("gpu", "nic"):
        yield DeviceClass(name, (f'device.driver == "{name}"',))
    for name in ("nic-a", "nic-b"):
        yield Claim("default", name, name, ClaimSpec(((Option("r", "nic"),),)))
    yield volumes.StorageClass("local", waits=True)
    yield volumes.StorageClass("fast", "csi", waits=True)
    only_one, key = (volumes.ONE_POD,), ("default", "solo")
    yield volumes.Volume("solo", "", 1, only_one, reach=reach(ZONE, "1"), claim=key)
    yield volumes.VolumeClaim(
        *key, "solo", volumes.VolumeRequest("", 1, only_one), "solo", bound=True
    )


def random_machine(chance, name):
    return Machine(
        name,
        zone=chance.choice("12"),
        cpu=chance.choice([3, 5, 8, 10]),
        tier=chance.choice("12"),
        gpus=chance.choice([0, 2, 4]),
        cards=chance.choice([0, 1, 2]),
        static=chance.random() < 0.6,
        disks=tuple(chance.choices([1, 2, 3], k=chance.randint(0, 2))),
        tainted=chance.random() < 0.15,
    )


FEATURES = {
    "labels": lambda pick: {"tier": pick("12")},
    "taints": lambda pick: {"tolerant": True},
    "ports": lambda pick: {"port": True},
    "affinity": lambda pick: pick(
        [{"apart": True}, {"shuns": "x"}, {"app": "x"}, {"near": "x", "app": pick("xy")}]
    ),
    "spread": lambda pick: {"spread": True, "app": pick("xy")},
    "claims": lambda pick: pick(
        [{"gpus": pick([1, 2, 3])}, {"gpus": 2, "one_root": True}, {"nic": f"nic-{pick('ab')}"}]
    ),
    "shares": lambda pick: {"share": pick([4000, 7000, 10000]), "share_cores": pick([0, 30, 60])},
    "cpus": lambda pick: {"pinned": True, "cpu": pick([2, 2, 4, 4, 3])},
    "volumes": lambda pick: {
        "disk": pick(["local", "local", "fast", "fast", "solo"]),
        "disk_size": pick([1, 2]),
        "keeps_disk": pick([False, True]),
    },
    "backfill": lambda pick: {"time_limit": pick([20, 100, 700])},
    "gangs": lambda pick: {
        "gang": pick(["Strict", "Strict", "Soft", "Hard"]),
        "minimum": pick([2, 2, 3, 4]),
        "topology": pick(["", "", "required", "preferred", "sliced"]),
    },
}


def random_job(chance, name, odds):
    """`odds` holds each feature's probability."""
    pick = chance.choice
    job = Job(name, pick(LEAVES[:3] * 3 + LEAVES[3:]), pick([1, 1, 2, 3]), pick([0, 0, 1, 2]))
    job = job._replace(size=pick([1, 1, 2]), app=pick(["", "x"]))
    for feature, fields in FEATURES.items():
        if chance.random() < odds[feature]:
            job = job._replace(**fields(pick))
    if job.gang:  # A seat that is kept for a member counts for other pods' spread and affinity.
        job = job._replace(size=job.minimum + pick([0, 0, 1]), app="", spread=False)
    return job


def random_queue_file(chance):
    pick, maxima, guarantees = chance.choice, {}, {"p": {}}
    for leaf in LEAVES[:3]:
        bounds = {"cpu": pick([4, 8, 12]), "gpus": pick([2, 4]), "share": pick([12000, 20000])}
        maxima[leaf] = {name: most for name, most in bounds.items() if chance.random() < 0.4}
        guarantees[leaf] = pick([{}, {"cpu": 2}, {"cpu": 4}, {"cpu": 4, "gpus": 2}])
    owed, largest = (
        [each[leaf].get("cpu", 0) for leaf in LEAVES[:2]] for each in (guarantees, maxima)
    )
    maxima["p"] = pick([{}, {"cpu": max(sum(owed), *largest, 6)}])
    return QueueFile(
        maxima,
        guarantees,
        most_applications=pick([0, 0, 2]),
        fair=chance.random() < 0.2,
        has_last_leaf=chance.random() < 0.7,
        shrinks=chance.random() < 0.3,
    )
