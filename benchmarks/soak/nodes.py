"""The made-up nodes, and what their kubelets, agents, provisioner and pod collector would do."""

import contextlib
import itertools
import json

from benchmarks.soak.judge import (
    GPU,
    annotation,
    awaits_plugin,
    cpu_set,
    exclusive_cpus,
    has_ended,
    is_leaving,
    name_of,
    node_of,
)
from tests.support import claims, machines, objects, shares, storage
from tests.support.control_plane import Rejected, path_of

TO_STOP = 1.0
"""Seconds from a pod's deletion until it has gone."""
TO_COLLECT, TO_RETURN = 3.0, 12.0
"""From the loss of a node until its pods are deleted, and until it is back."""
PINNED = {"pool": "pinned"}
RACK = "oci.oraclecloud.com/host.rack_id"
ON_DEMAND = "on-demand"
_ONE_WHOLE_GPU = {"resources": {GPU: "1"}, "labels": {"nvidia.com/gpu.memory": "16384"}}


@contextlib.contextmanager
def unless_gone():
    try:
        yield
    except Rejected as error:
        if error.status != 404:
            raise


def _with_cards(name):
    node = shares.card_node(name, *(shares.card(f"{name}-{n}", count=4) for n in range(2)))
    node["status"]["allocatable"]["cpu"] = "16"
    return node


def _pinned(name):
    kubelet = machines.static(policy="single-numa-node", reserved="0,8")
    return machines.node(name, machines.machine(2, 2, 8), kubelet, {}, cpu="14", labels=PINNED)


def _in_rack(node):
    node["metadata"].setdefault("labels", {})[RACK] = f"rack-{name_of(node)[-1]}"
    return node


NODES = {
    name_of(node): _in_rack(node)
    for node in (
        *(objects.node(f"disks-{n}", cpu="16", **_ONE_WHOLE_GPU) for n in range(3)),
        *(objects.node(f"devices-{n}", cpu="16") for n in range(3)),
        *(_with_cards(f"cards-{n}") for n in range(2)),
        *(_pinned(f"cores-{n}") for n in range(2)),
    )
}


class Nodes:
    """`later(seconds, work, *arguments)` sets a timer."""

    def __init__(self, api, later):
        self._api, self._later, self._serial = api, later, itertools.count()
        self._up, self._pods, self._steps = set(NODES), {}, {}
        self._held, self._provisioned = {name: {} for name in NODES}, set()
        api.create_all([*NODES.values(), claims.device_class(), storage.storage_class()])
        api.create(storage.storage_class(ON_DEMAND, storage.DRIVER))
        for number in range(3):
            api.create(claims.resource_slice(claims.gpus(4), f"devices-{number}"))
            for size in ("10Gi", "10Gi", "20Gi", "20Gi"):
                self._add_volume(size, f"disks-{number}")

    def lose(self, name):
        if name in self._up:
            self._up.remove(name)
            self._held[name] = {}
            self._api.delete(path_of(NODES[name]))
            for pod in self._pods.values():
                if node_of(pod) == name:
                    self._once(TO_COLLECT, self._remove, pod)
            self._later(TO_RETURN, self._bring_back, name)

    def see(self, change):
        thing = change.object
        if thing["kind"] == "Pod" and node_of(thing):
            self._see_pod(thing, change.gone)
        elif (
            thing["kind"] == "PersistentVolume"
            and thing["status"]["phase"] == "Released"
            and not change.gone
        ):
            self._replace_volume(thing)
        elif thing["kind"] == "PersistentVolumeClaim":
            self._see_claim(thing, change.gone)

    def _see_claim(self, claim, gone):
        uid, node = claim["metadata"]["uid"], annotation(claim, storage.SELECTED)
        if gone:
            self._provisioned.discard(uid)
        elif node and uid not in self._provisioned:
            self._provisioned.add(uid)
            size = claim["spec"]["resources"]["requests"]["storage"]
            reference = {"namespace": "default", "name": name_of(claim), "uid": uid}
            self._api.create(storage.volume(uid, size, node, ON_DEMAND, claimRef=reference))

    def _replace_volume(self, volume):
        if is_leaving(volume):
            return
        with unless_gone():
            self._api.delete(path_of(volume))
            if volume["spec"]["storageClassName"] == ON_DEMAND:
                return
            [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
            [node] = term["matchExpressions"][0]["values"]
            self._add_volume(volume["spec"]["capacity"]["storage"], node)

    def _add_volume(self, size, node):
        self._api.create(storage.volume(f"volume-{next(self._serial)}", size, node))

    def _bring_back(self, name):
        self._api.create(NODES[name])
        self._up.add(name)

    def _see_pod(self, pod, gone):
        uid, node = pod["metadata"]["uid"], node_of(pod)
        is_new, self._pods[uid] = uid not in self._pods, pod
        if gone or has_ended(pod):
            if self._held[node].pop(uid, None):
                self._report(node)
        elif node not in self._up:
            self._once(TO_COLLECT, self._remove, pod)
        else:
            if is_new and exclusive_cpus(pod):
                self._pin(pod)
            if is_leaving(pod):
                self._once(TO_STOP, self._remove, pod)
            elif not awaits_plugin(pod):
                self._once(0, self._start, pod)
        if gone:
            del self._pods[uid]
            self._steps.pop(uid, None)

    def _once(self, seconds, step, pod):
        taken = self._steps.setdefault(pod["metadata"]["uid"], set())
        if step not in taken:
            taken.add(step)
            self._later(seconds, step, pod)

    def _start(self, pod):
        with unless_gone():
            status = {"phase": "Running", "startTime": objects.timestamp()}
            self._api.patch(f"{path_of(pod)}/status", {"status": status})

    def _remove(self, pod):
        with unless_gone():
            self._api.delete(path_of(pod))

    def _pin(self, pod):
        """On the first NUMA node with room. If there is none, the judge has seen that too."""
        node, count = node_of(pod), exclusive_cpus(pod)
        layout = json.loads(annotation(NODES[node], "berth/cpu-topology"))
        taken = cpu_set(layout["kubelet"]["reservedSystemCPUs"]).union(*self._held[node].values())
        for cpus in layout["numa"].values():
            if len(free := sorted(cpu_set(cpus) - taken)) >= count:
                self._held[node][pod["metadata"]["uid"]] = free[:count]
                self._report(node)
                return

    def _report(self, node):
        held = {uid: {"main": ",".join(map(str, its))} for uid, its in self._held[node].items()}
        patch = {"metadata": {"annotations": {"berth/cpu-held": json.dumps(held)}}}
        self._api.patch(path_of(NODES[node]), patch)
