"""The cluster as a plan would leave it, in plain figures. It reads only generated clusters."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.busy.pools import (
    CARD_ALLOCATIONS,
    CARD_CORES,
    CARD_MIB,
    DEVICES,
    EXTENDED,
    EXTENDED_STATUS,
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    POD_GROUP,
    SHARES_HELD,
)

_UNITS = {"m": 1, "Mi": 2**20, "Gi": 2**30}


class Share(NamedTuple):
    card: str
    mib: int
    cores: int


@dataclass
class Pod:
    name: str
    """With its namespace, as a plan names victims."""
    metadata: dict
    spec: dict
    node: str | None
    """Where it ran, even if it is evicted; or where it is placed."""
    asks: dict
    claim: dict | None = None
    devices: list = field(default_factory=list)
    """Each as its node and name."""
    shares: list = field(default_factory=list)
    answer: dict | None = None
    """Its entry in the plan."""

    @property
    def ran(self):
        return "nodeName" in self.spec

    @property
    def pool(self):
        return self.spec["nodeSelector"].get("pool")

    @property
    def gang(self):
        return self.metadata["labels"].get(POD_GROUP)

    @property
    def queue(self):
        return self.metadata["labels"]["queue"]

    @property
    def codes(self):
        return [reason["code"] for reason in self.answer["reasons"]]

    @property
    def gpus(self):
        if GPU_MEMORY in self.asks:
            return self.asks[GPU_MEMORY] / CARD_MIB
        return self.asks.get(DEVICES) or self.asks.get(GPU, 0)

    def takes(self):
        """What it takes of a node, under the names of `Node.limits`."""
        taken = Counter(self.asks)
        del taken[GPU_MEMORY], taken[GPU_CORES]  # These count for each card.
        if DEVICES in taken:  # A class serves it, if it is asked for.
            del taken[EXTENDED]
        taken.update(self.devices)
        for share in self.shares:
            taken.update(_on_card(*share, allocations=1))
        return taken


class Node(NamedTuple):
    labels: dict
    limits: dict
    """Of each resource, each device, and each part of a shared card."""


class Queue(NamedTuple):
    guaranteed: dict
    most: dict


class Outcome:
    def __init__(self, cluster, plan):
        objects = defaultdict(dict)
        for each in cluster["items"]:
            objects[each["kind"]][_full_name(each["metadata"])] = each
        slices, claims = objects["ResourceSlice"], objects["ResourceClaim"]
        self.attributes = {
            (node, device["name"]): device["attributes"]
            for node, each in slices.items()
            for device in each["spec"]["devices"]
        }
        self.nodes = {name: _node(it, slices.get(name)) for name, it in objects["Node"].items()}
        self.queues = {}
        self.has_history = any("binaryData" in each for each in objects["ConfigMap"].values())
        for each in (it for it in objects["ConfigMap"].values() if "data" in it):
            [root] = json.loads(each["data"]["queues.yaml"])["partitions"][0]["queues"]
            self.queues = dict(_queues(root, "root"))
        self.pods = {name: _pod(name, it, claims) for name, it in objects["Pod"].items()}

        self.answered = [_apply(it, self.pods[_full_name(it)]) for it in plan["pods"]]
        self.placed = [pod for pod in self.answered if pod.answer["state"] == "placed"]
        self.waiting = [pod for pod in self.answered if pod.answer["state"] != "placed"]
        self.evictions = [
            (self.pods[name], pod) for pod in self.answered for name in pod.answer["evicts"]
        ]
        """Each victim with its preemptor."""
        self.victims = {victim.name: victim for victim, _ in self.evictions}
        self.running = [pod for pod in self.pods.values() if self.runs(pod)]
        self.on_nodes, self.in_queues = by_node(self.running), by_queue(self.running)

    def runs(self, pod):
        return pod.node is not None and pod.name not in self.victims

    def overflow(self, node, more):
        """What the node would have too little of, if `more` were taken besides."""
        used, limits = self.on_nodes[node], self.nodes[node].limits
        names = dict.fromkeys([*used, *more])
        return [name for name in names if used[name] + more.get(name, 0) > limits.get(name, 0)]

    def has_quota_for(self, pods):
        return all(
            self.in_queues[path][name] + more[name] <= most
            for path, more in by_queue(pods).items()
            if path in self.queues
            for name, most in self.queues[path].most.items()
        )


class Moved(NamedTuple):
    placed: float
    evicted: float


def gpus_moved(cluster, plan):
    """Whole cards and claimed devices count as one each, and a share as its part of the memory."""
    outcome = Outcome(cluster, plan)
    return Moved(*(sum(p.gpus for p in it) for it in (outcome.placed, outcome.victims.values())))


def by_node(pods):
    used = defaultdict(Counter)
    for pod in pods:
        used[pod.node].update(pod.takes())
    return used


def by_queue(pods):
    """A queue's usage includes that of the queues below it."""
    used = defaultdict(Counter)
    for pod in pods:
        path = pod.queue
        while path:
            used[path].update(pod.asks)
            path = path.rpartition(".")[0]
    return used


def _full_name(metadata):
    return "/".join(metadata[part] for part in ("namespace", "name") if part in metadata)


def _amounts(quantities):
    """CPU in thousandths of a core, and all else in bytes or units."""
    amounts = {}
    for name, quantity in quantities.items():
        name, text = "cpu" if name == "vcore" else name, str(quantity)
        digits = text.rstrip("mMGi")
        unit = _UNITS.get(text[len(digits) :], 1000 if name == "cpu" else 1)
        amounts[name] = int(digits) * unit
    return amounts


def _on_card(card, mib, cores, allocations):
    return {(card, "MiB"): mib, (card, "cores"): cores, (card, "slots"): allocations}


def _node(node, resource_slice):
    metadata, limits = node["metadata"], _amounts(node["status"]["allocatable"])
    if resource_slice:
        devices = [(metadata["name"], it["name"]) for it in resource_slice["spec"]["devices"]]
        limits |= {DEVICES: len(devices), **dict.fromkeys(devices, 1)}
    for card in json.loads(metadata["annotations"].get("hami.io/node-nvidia-register", "[]")):
        limits |= _on_card(card["id"], CARD_MIB, CARD_CORES, CARD_ALLOCATIONS)
    return Node(metadata["labels"], limits)


def _queues(queue, path):
    resources = queue.get("resources", {})
    yield path, Queue(*(_amounts(resources.get(bound, {})) for bound in ("guaranteed", "max")))
    for child in queue.get("queues", ()):
        yield from _queues(child, f"{path}.{child['name']}")


def _pod(name, document, claims):
    metadata, spec = document["metadata"], document["spec"]
    [container] = spec["containers"]
    asks = _amounts(container["resources"]["requests"]) | {"pods": 1}
    pod = Pod(name, metadata, spec, spec.get("nodeName"), asks)
    claim = None
    if "resourceClaims" in spec:
        [reference] = spec["resourceClaims"]
        claim = claims[f"{metadata['namespace']}/{reference['resourceClaimName']}"]
        pod.claim = claim["spec"]["devices"]
        asks[DEVICES] = pod.claim["requests"][0]["exactly"]["count"]
    elif pod.pool == "dra" and EXTENDED in asks:
        asks[DEVICES] = asks[EXTENDED]
        if made := document["status"].get(EXTENDED_STATUS):
            claim = claims[f"{metadata['namespace']}/{made['resourceClaimName']}"]
    if claim and "status" in claim:
        results = claim["status"]["allocation"]["devices"]["results"]
        pod.devices = [(each["pool"], each["device"]) for each in results]
    if held := metadata["annotations"].get(SHARES_HELD):
        card, _, mib, cores = held.partition(":")[0].split(",")
        pod.shares = [Share(card, int(mib), int(cores))]
    return pod


def _apply(answer, pod):
    pod.answer = answer
    if answer["state"] == "placed":
        pod.node, given = answer["node"], answer["devices"]
        pod.devices = [(it["pool"], it["device"]) for it in given if "claim" in it]
        pod.shares = [
            Share(it["device"], it["memoryMiB"], it["cores"]) for it in given if "container" in it
        ]
    return pod
