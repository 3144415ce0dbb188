"""Made-up nodes with HAMi's registrations, and pods that ask for shares of their cards."""

import json

from berth.engine.messages import ObjectSeen
from berth.formats.files.manifests import load
from berth.model.shares import ShareGrant
from tests.support import objects
from tests.support.model import Bench

GPU, MEM, CORES = "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores"
PERCENT = "nvidia.com/gpumem-percentage"
MLU, MLU_MEM, MLU_CORES = (
    f"cambricon.com/{name}" for name in ("vmlu", "mlu.smlu.vmemory", "mlu.smlu.vcore")
)
NPU = "huawei.com/Ascend910B3"
REGISTER, RECORD = "hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated"

_REGISTERS = {
    GPU: REGISTER,
    "hygon.com/dcunum": "hami.io/node-dcu-register",
    "amd.com/gpu": "hami.io/node-amd-register",
    "birentech.com/gpu": "hami.io/node-biren-register",
}


def _profile(name, memory, core, size, starts):
    placements = [{"start": start, "size": size} for start in starts]
    return {"name": name, "memoryMB": memory, "core": core, "placements": placements}


A100_PROFILES = [
    _profile("7g.40gb", 40192, 100, 8, [0]),
    _profile("1g.5gb", 4864, 14, 1, range(7)),
    _profile("2g.10gb", 9984, 28, 2, [0, 2, 4]),
    _profile("3g.20gb", 20096, 42, 4, [0, 4]),
]


def card(id, memory=16000, **fields):
    usual = {"count": 10, "devcore": 100, "type": "NVIDIA T4", "mode": "hami-core", "health": True}
    return {"id": id, "devmem": memory, **usual, **fields}


def mig_card(id):
    return card(id, 40960, count=7, mode="mig", type="NVIDIA A100", migProfiles=A100_PROFILES)


def npu(id, **fields):
    return card(id, 65536, count=4, devcore=20, type="Ascend910B3", **fields)


def card_node(name="n1", *cards, others=None, mlus=0, annotations=None, **fields):
    """`cards` are NVIDIA's. `others` maps another vendor's count resource to its cards."""
    kinds = {**({GPU: cards} if cards else {}), **(others or {})}
    offered = {count: str(sum(each["count"] for each in its)) for count, its in kinds.items()}
    if mlus:
        offered |= {MLU_CORES: str(100 * mlus), MLU_MEM: str(96 * mlus)}
    node = objects.node(name, cpu="64", resources=offered | fields.pop("resources", {}), **fields)
    node["metadata"]["annotations"] = {
        _REGISTERS.get(count, f"hami.io/node-register-{count.partition('/')[2]}"): json.dumps(
            [{"index": index, **each} for index, each in enumerate(its)]
        )
        for count, its in kinds.items()
    } | (annotations or {})
    return node


def gpu(memory=None, cores=None, count=1, percent=None):
    limits = {GPU: count, MEM: memory, CORES: cores, PERCENT: percent}
    return {name: amount for name, amount in limits.items() if amount is not None}


def mlu(memory=20, cores=10):
    return {MLU: 1, MLU_MEM: memory, MLU_CORES: cores}


def share_pod(name, *apps, init=(), sidecars=(), annotations=None, on=None, status=None, **spec):
    """Each container is given as its limits. Sidecars start before the init containers."""

    def containers(prefix, limits, **fields):
        return [
            {"name": f"{prefix}{n}", "image": "x", "resources": {"limits": each}, **fields}
            for n, each in enumerate(limits)
        ]

    pod = objects.pod(name, containers=containers("app", apps), **spec)
    first = containers("side", sidecars, restartPolicy="Always") + containers("init", init)
    pod["spec"] |= {"initContainers": first} | ({"nodeName": on} if on else {})
    pod["metadata"]["annotations"] = annotations or {}
    return pod | ({"status": status} if status else {})


def running(name, card_id, memory, cores=0, on="n1", **fields):
    record = {RECORD: f"{card_id},NVIDIA,{memory},{cores}:;"}
    return share_pod(name, gpu(memory, cores), annotations=record, on=on, **fields)


def quota(namespace="default", name="cards", **limits):
    hard = {f"limits.nvidia.com/{resource}": str(amount) for resource, amount in limits.items()}
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata,
        "spec": {"hard": hard},
    }


class ShareBench(Bench):
    """An engine that has been given manifests, and has placed what it can of them."""

    def __init__(self, *manifests):
        loaded = load(manifests)
        self.pods = {pod.name: pod for pod in loaded.pods(loaded.nodes)}
        self.nodes = {node.name: node for node in loaded.nodes}
        super().__init__(*loaded.nodes, *map(ObjectSeen, loaded.cluster_objects))
        self.placed = self.place(*self.pods.values())

    def share_grant(self, name):
        assignment = self.engine.cache.assignments.get(self.pods[name].uid)
        allotments = assignment.allotments if assignment else ()
        return next((each for each in allotments if isinstance(each, ShareGrant)), None)

    def allocations(self, name):
        share_grant = self.share_grant(name)
        return (
            [
                (allocation.card, allocation.memory, allocation.cores)
                for allocation in share_grant.allocations
            ]
            if share_grant
            else None
        )

    def cards(self, name):
        return [allocation[0] for allocation in self.allocations(name) or ()]

    def codes(self, name):
        return [reason.refusal.code for reason in self.explain(self.pods[name]).reasons]
