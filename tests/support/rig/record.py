"""Record a real kubelet's answers to random pods, for `tests/fit/cpus/test_recorded.py`.

    .venv/bin/python -m tests.support.rig.record FOLDER [--only GLOB] [--steps N] [--seed N]

A case is a file of JSON lines: the machine, then one line for each pod that came or went. A
step's `regrouped` holds what else had changed in the agent's report by its end, and `before` is the
report on NUMA nodes as it stood at its start.
"""

import argparse
import fnmatch
import json
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from berth.formats.kubelet.annotations import CPUS_HELD, NUMA_HELD, NUMA_STOCK
from berth.kube.agent.inspector import NodeInspector
from berth.machine.checkpoints import CheckpointUnreadable
from tests.support import machines
from tests.support.control_plane import ControlPlane
from tests.support.machines import GPU, static
from tests.support.processes import wait_for
from tests.support.rig.kubelet import STATIC_MEMORY, Kubelet, verdict_on

FULL, NUMA = "full-pcpus-only", "distribute-cpus-across-numa"
CLOSEST = {"topologyManagerPolicyOptions": {"prefer-closest-numa-nodes": "true"}}
TWO, FOUR = {"sockets": 2, "numa": 2, "cores": 16}, {"sockets": 2, "numa": 4, "cores": 16}
EIGHT = {"sockets": 2, "numa": 8, "cores": 32}
HYBRID = {"cores": 12, "adjacent": True, "offline": list(range(9, 24, 2))}
LOPSIDED = {**TWO, "offline": [3, 19, 5, 30]}
PAIRS, ODD = [[0], [0], [1], [1], [2], [2], [3], [3]], [[0], [0], [0], [1], [0, 1], []]

# By name: the machine, kubelet's configuration, and each GPU's NUMA nodes.
CASES = {
    "gpus-single": (TWO, static(FULL, policy="single-numa-node", reserved="0,16"), ODD),
    "gpus-single-pod": (FOUR, static(policy="single-numa-node", scope="pod"), PAIRS),
    "gpus-restricted": (FOUR, static(policy="restricted"), PAIRS),
    "gpus-best-effort": (FOUR, static(policy="best-effort"), PAIRS),
    "gpus-alone": (TWO, {"topologyManagerPolicy": "restricted"}, [[0], [0], [1], [1]]),
    "memory-none": (FOUR, static(**STATIC_MEMORY), []),
    "memory-best-effort": (FOUR, static(policy="best-effort", **STATIC_MEMORY), []),
    "memory-restricted": (FOUR, static(policy="restricted", **STATIC_MEMORY), []),
    "memory-single-pod": (TWO, static(policy="single-numa-node", scope="pod", **STATIC_MEMORY), []),
    "all-single": (FOUR, static(policy="single-numa-node", **STATIC_MEMORY), PAIRS),
    "all-best-effort-pod": (
        FOUR,
        static(policy="best-effort", scope="pod", **STATIC_MEMORY),
        PAIRS,
    ),
    "closest": (EIGHT, static(policy="restricted", **CLOSEST), []),
    "distributed": (EIGHT, static(NUMA), []),
    "distributed-full": (EIGHT, static(NUMA, FULL, reserved="0,32"), []),
    "hybrid": (HYBRID, static(), []),
    "lopsided": (LOPSIDED, static(policy="best-effort"), []),
}
# The first pod's CPUs, where chance would seldom find the case. These span 4 and 6 NUMA nodes.
OPENINGS = {"distributed": "27", "distributed-full": "44"}


def random_pod(chance, rows, config, gpus):
    """The keywords of `machines.pod`, with sizes around those of a NUMA node."""
    per_numa = len(rows) // len({row["numa"] for row in rows})
    step = 2 if FULL in config.get("cpuManagerPolicyOptions", ()) else 1

    def container(may_have_gpus):
        most = chance.choice([3, 3, per_numa // 2, per_numa, len(rows) * 2 // 3])
        cpus = chance.randint(1, max(most, 1))
        limits = {"cpu": str(cpus + -cpus % step * (chance.random() < 0.9))}
        if chance.random() < 0.15:
            limits["cpu"] = "500m"
        if "memoryManagerPolicy" in config:
            limits["memory"] = f"{chance.choice([200, 200, 200, 900, 1800, 3400, 5000])}Mi"
            if chance.random() < 0.2:
                limits["hugepages-2Mi"] = f"{chance.choice([100, 300, 600])}Mi"
        if gpus and may_have_gpus and chance.random() < 0.6:
            limits[GPU] = str(chance.choice([0, 1, 1, 1, 2, 2, 3, 4]))
        return limits

    # Across NUMA nodes kubelet picks devices at random, which would sway later containers.
    everyone = config["topologyManagerPolicy"] == "single-numa-node"
    init = [container(everyone) for _ in range(chance.choice([0, 0, 0, 1, 1, 2]))]
    main = [container(everyone or not n) for n in range(chance.choice([1, 1, 1, 2]))]
    sidecars = [n for n in range(len(init)) if chance.random() < 0.3]
    return {"containers": main} | ({"init": init, "sidecars": sidecars} if init else {})


def record(cluster, name, steps, seed):
    shape, config, gpus = CASES[name]
    rows, chance = machines.machine(**shape), random.Random(f"{name} {seed}")
    with Kubelet(cluster, rows, config, gpus) as kubelet:
        inspector = NodeInspector(kubelet.root, [kubelet.config], kubelet.folder / "sys")

        def inspect():
            try:
                return {
                    k: json.loads(v or "{}") for k, v in inspector.inspect(thorough=False).items()
                }
            except CheckpointUnreadable:
                return None

        room, stock = kubelet.node()["status"]["allocatable"], wait_for("it", inspect)[NUMA_STOCK]
        yield {"machine": shape, "kubelet": config, "stock": stock, "room": room}
        alive, numa, names, report = {}, {}, {}, {}
        for number in range(steps):
            while alive and chance.random() < 0.15 * len(alive):
                kubelet.remove(alive.pop(gone := chance.choice(list(alive))))
                yield {"delete": gone}
            step = {"add": f"p{number}", **random_pod(chance, rows, config, gpus)}
            if not number and name in OPENINGS:
                step = {"add": step["add"], "containers": [OPENINGS[name]]}
            pod = kubelet.judge(machines.pod_of(step, f"{kubelet.name}-{number}"))
            step["verdict"], seen = verdict_on(pod), wait_for("a report", inspect)
            for other, stored in alive.items():
                if (now := seen[NUMA_HELD].get(stored["metadata"]["uid"], {})) != numa[other]:
                    step.setdefault("regrouped", {})[other] = numa[other] = now
            step["before"], names[pod["metadata"]["uid"]] = report, step["add"]
            report = {names.get(uid, uid): held for uid, held in seen[NUMA_HELD].items()}
            if step["verdict"] == "admitted":
                uid, alive[step["add"]] = pod["metadata"]["uid"], pod
                step["cpus"] = seen[CPUS_HELD].get(uid, {})
                step["numa"] = numa[step["add"]] = seen[NUMA_HELD].get(uid, {})
            else:
                kubelet.remove(pod)
            yield step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    def write(name):
        lines = record(cluster, name, options.steps, options.seed)
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        (options.folder / f"{name}.jsonl").write_text(text)
        print(name, flush=True)

    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(Path(folder)) as cluster,
        ThreadPoolExecutor(4) as threads,
    ):
        list(threads.map(write, fnmatch.filter(CASES, options.only)))


if __name__ == "__main__":
    main()
