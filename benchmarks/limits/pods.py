"""Pods and nodes that an API server would let through."""

import json
from functools import partial

from benchmarks.limits.cases import PLACED, Case, cluster, node, noted, plan
from benchmarks.limits.plans import first_pod
from benchmarks.limits.queue_files import QUEUE_FILE
from tests.support.manifests import bare_pod, container, manifest

GROUPS = "yunikorn.apache.org/task-groups"


def allocations(path):
    note = first_pod(path).membership.noted
    return plan(path), f"{len(note.places):,} seats" if note else "the note is ignored"


def time_limit(path):
    pod = first_pod(path)
    is_kept = pod.time_limit == int(pod.name)
    return plan(path), "as written" if is_kept else f"counts as {pod.time_limit:,.0f}"


def crowded(count):
    limits = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 100}
    return bare_pod(containers=[container(f"c{n}", limits=limits) for n in range(count)])


def asking(kinds):
    """Every pod also takes one of its node's `pods`."""
    limits = {f"example.com/r{n}": 1 for n in range(kinds - 1)}
    return cluster(bare_pod(containers=[container(limits=limits)]))


def spreading(count):
    rule = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}}
    rules = [rule | {"topologyKey": f"k{n}"} for n in range(count)]
    return cluster(bare_pod(topologySpreadConstraints=rules))


def gang_member(groups, members=1):
    written = [
        {"name": f"g{n}", "minMember": members, "minResource": {"cpu": 1}} for n in range(groups)
    ]
    return noted(GROUPS, written)


def task_groups(groups, members=1):
    return cluster(gang_member(groups, members))


def reserving(count):
    note = {"version": 1, "deadline": 2**32, "seats": [["g0", "n", 1]] * count}
    pod = gang_member(1, min(count, 20_000))
    pod["metadata"]["annotations"] |= {
        "berth/reservation": json.dumps(note),
        "yunikorn.apache.org/task-group-name": "g0",
    }
    return cluster(pod)


def queue_path(levels):
    file = QUEUE_FILE + "  placementrules: [{name: provided, create: true}]\n"
    return cluster(
        manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": file}),
        noted("yunikorn.apache.org/queue", "root" + ".a" * (levels - 1)),
    )


def timed(seconds):
    return cluster(bare_pod(str(seconds), {"annotations": {"berth/time-limit": str(seconds)}}))


def with_cards(count, *objects):
    card = {"count": 10**6, "devmem": 10**9, "devcore": 100, "health": True}
    cards = json.dumps([card | {"id": f"GPU-{n}"} for n in range(count)])
    return json.dumps([node(annotations={"hami.io/node-nvidia-register": cards}), *objects])


def recorded(allocations):
    record = "GPU-0,NVIDIA,1,0:" * allocations + ";"
    holder = noted("hami.io/vgpu-devices-allocated", record, nodeName="n", **crowded(1)["spec"])
    return with_cards(1, holder, crowded(1) | {"metadata": {"name": "waiter"}})


def with_cores(cpus, numa=1, l3=1, sockets=1, stock=None, **kubelet):
    def groups(count):
        return {n: f"{n * cpus // count}-{(n + 1) * cpus // count - 1}" for n in range(count)}

    layout = {"cores": list(map(str, range(cpus))), "numa": groups(numa), "l3": groups(l3)}
    layout |= {"sockets": groups(sockets), "kubelet": kubelet}
    annotations = {"berth/cpu-topology": json.dumps(layout)}
    annotations |= {"berth/numa-resources": json.dumps(stock)} if stock else {}
    guaranteed = bare_pod(containers=[container(limits={"cpu": 1, "memory": "1Gi"})])
    return json.dumps([node(annotations=annotations), guaranteed])


def hinted(numa):
    options = {"max-allowable-numa-nodes": "64"}
    rules = {"topologyManagerPolicy": "restricted", "topologyManagerPolicyOptions": options}
    return with_cores(numa * 2, numa, cpuManagerPolicy="static", reservedSystemCPUs="0", **rules)


def with_static_memory(numa):
    stock = {"memory": dict.fromkeys(range(numa), 1 << 29)}
    return with_cores(numa * 2, numa, stock=stock, memoryManagerPolicy="Static")


def distributed(numa):
    rules = {"cpuManagerPolicyOptions": {"distribute-cpus-across-numa": "true"}}
    return with_cores(numa * 2, numa, cpuManagerPolicy="static", reservedSystemCPUs="0", **rules)


def placing(*fields, **more):
    return Case(*fields, works=PLACED, **more)


LIMITS = [
    placing(
        "containers", 256, lambda n: with_cards(8, crowded(n)), plan, "limit is 256", slow=True
    ),
    Case("kinds of resource", 64, asking, plan, "limit is 64"),
    placing("spread constraints", 32, spreading, plan, "limit is 32"),
    placing("task groups", 256, task_groups, plan, "limit is 256"),
    placing(
        "task groups' members", 20_000, partial(task_groups, 1), plan, "limit is 20,000", slow=True
    ),
    Case(
        "seats in a reservation",
        20_000,
        reserving,
        allocations,
        "ignored",
        works="20,000 seats",
        slow=True,
    ),
    placing("queue path", 100, queue_path, plan, "100 levels"),
    Case("time limit", 2**31 - 1, timed, time_limit, "counts as 2,147,483,647", works="as written"),
    placing("cards on a node", 256, lambda n: with_cards(n, crowded(1)), plan, "limit is 256"),
    placing("CPUs on a node", 8192, with_cores, plan, "8191", slow=True),
    placing("sockets", 1024, lambda n: with_cores(2048, sockets=n), plan, "1,024"),
    placing("NUMA nodes", 1024, lambda n: with_cores(2048, numa=n), plan, "1,024"),
    placing("cache groups", 1024, lambda n: with_cores(2048, l3=n), plan, "1,024"),
    placing("aligned NUMA nodes", 16, hinted, plan, "below 16"),
    placing("NUMA nodes of static memory", 16, with_static_memory, plan, "below 16"),
    placing("distributed NUMA nodes", 12, distributed, plan, "at most 12"),
]

GROWTH = [
    Case("a pod's containers", 25, lambda n: with_cards(8, crowded(n)), plan),
    Case("task groups", 25, task_groups, plan),
    Case("a task group's members", 2000, partial(task_groups, 1), plan),
    Case("seats in a record", 1000, recorded, plan),
    Case("CPUs", 800, lambda n: with_cores(n, l3=n // 8), plan),
]
