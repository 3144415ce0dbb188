"""The soak's judge passes a sound history, and fails each planted fault."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.soak.judge import GPU, GPU_GROUP, LOCK, Judge
from benchmarks.soak.replicas import Sample, growth
from tests.support import claims, machines, shares, storage
from tests.support.installed import annotated, queue, queue_file, queued, task_member
from tests.support.objects import node

QUEUES = queue_file(queue("a", most=6, queues=[queue("x"), queue("y")]), queue("b"))


def stored(pod, on=None, said=None, phase="Pending"):
    pod["metadata"]["uid"], pod["spec"]["nodeName"] = pod["metadata"]["name"], on
    conditions = [{"type": "PodScheduled", "message": said}] if said else []
    return pod | {"status": {"phase": phase, "conditions": conditions}}


def plain(name, cpu="1", path="root.b", on="n1", **fields):
    return stored(queued(name, path, cpu=cpu), on, **fields)


def locked(owner):
    return shares.card_node("n1", shares.card("g", count=2), annotations={LOCK: f"t,ns,{owner}"})


def share(name, memory=1000, cores=10, given=None, served=True):
    record = f"g,NVIDIA,{given or memory},{cores}:;"
    marks = {shares.RECORD: record, "hami.io/vgpu-devices-to-allocate": ";" if served else record}
    pod = queued(name, "root.b", resources=shares.gpu(memory, cores))
    return [locked(name), stored(annotated(pod, marks), "n1")]


def fraction(name, portion, group):
    pod = annotated(plain(name), {"gpu-fraction": portion})
    pod["metadata"]["labels"][GPU_GROUP] = group
    return [node("n1", resources={GPU: "1"}), pod]


def claimant(name, on="n1"):
    return stored(queued(name, "root.b", resourceClaims=[{"resourceClaimName": name}]), on)


def user(name, on="n1"):
    return stored(storage.user(name, name), on)


def cores(**held):
    report = {name: {"main": cpus} for name, cpus in held.items()}
    return machines.node("n1", machines.machine(2, 2, 8, 1), machines.static(), report)


def pinned(name, count):
    return stored(queued(name, "root.b", cpu=count, resources={"cpu": count}), "n1")


def member(name):
    return stored(task_member(name, "w", {"w": 2}, path="root.b"), "n1")


def judged(*steps):
    """A step is an object, a list of them, or the seconds that pass."""
    judge, now = Judge(QUEUES), 1
    lease = {"kind": "Lease", "metadata": {"name": "berth"}, "spec": {}}
    for step in (node("n1"), node("n2"), *steps):
        if isinstance(step, int):
            judge.see(0, now := now + 1, False, lease)
            judge.see(0, now := now + step, False, lease)
        else:
            for each in step if isinstance(step, list) else [step]:
                judge.see(0, now, False, json.loads(json.dumps(each), object_hook=as_stored))
    return judge


def as_stored(fields):
    return {key: str(it) if key.startswith("nvidia") else it for key, it in fields.items()}


DISK = storage.bound("p", on="n1")
CASES = {
    "cpu of n1": ([plain("p", "5"), plain("q", "3")], [plain("p", "5"), plain("q", "4")]),
    "cpu of n1 is overcommitted": (
        [plain("p", "8"), plain("p", "8", phase="Succeeded"), plain("q")],
        [plain("p", "8"), plain("q"), plain("p", "8", phase="Succeeded")],
    ),
    "the queue root.a": (
        [plain("p", "3", "root.a.x"), plain("q", "3", "root.a.y", "n2")],
        [plain("p", "3", "root.a.x"), plain("q", "4", "root.a.y", "n2")],
    ),
    "devmem of g": ([share("p", 8000), share("q", 8000)], [share("p", 8000), share("q", 8001)]),
    "devcore of g": ([share("p", 1, 90), share("q")], [share("p", 1, 91), share("q")]),
    "count of g": ([share("p"), share("q")], [share("p"), share("q"), share("r")]),
    "the GPU group g": (
        [fraction("p", "0.5", "g"), fraction("q", "0.5", "g")],
        [fraction("p", "0.5", "g"), fraction("q", "0.51", "g")],
    ),
    "the GPUs of n1": (
        [fraction("p", "0.5", "g"), fraction("q", "0.5", "g")],
        [fraction("p", "0.5", "g"), fraction("q", "0.5", "h")],
    ),
    "did not get the shares": ([share("p")], [share("p", given=999)]),
    "without its node's lock": ([share("p")], [locked("q"), share("p")[1]]),
    "two pods await": (
        [share("p"), share("q", served=False)],
        [share("p", served=False), share("q", served=False)],
    ),
    "in two claims": (
        [claims.held("p", "gpu-0"), claims.held("q", "gpu-1")],
        [claims.held("p", "gpu-0"), claims.held("q", "gpu-0")],
    ),
    "without its devices": (
        [claims.held("p", "gpu-0", pods=["p"]), claimant("p")],
        [claims.held("p", "gpu-0", pods=["p"]), claimant("p", "n2")],
    ),
    "p is bound without its devices": (
        [claims.held("p", "gpu-0", pods=["p"]), claimant("p")],
        [claims.held("p", "gpu-0", pods=["p"]), claimant("p"), claims.claim("p")],
    ),
    "without a volume": ([DISK, user("p")], [storage.claim("p"), user("p")]),
    "out of reach": ([DISK, user("p")], [DISK, user("p", "n2")]),
    "two users": (
        [DISK, user("p")],
        [DISK, user("p"), storage.claim("q", volumeName="pv-p"), user("q")],
    ),
    "no NUMA node": (
        [cores(), pinned("p", "3"), cores(p="4-6"), pinned("q", "3")],
        [cores(), pinned("p", "3"), cores(p="4-6"), pinned("q", "4")],
    ),
    "before p was reported": (
        [cores(), pinned("p", "1"), cores(p="1"), pinned("q", "1")],
        [cores(), pinned("p", "1"), pinned("q", "1")],
    ),
    "partial gang": ([member("p"), 50, member("q"), 99], [member("p"), 61, member("q")]),
    "node lock": ([locked("p"), 30, locked("q"), 30], [locked("p"), 46]),
    "without a verdict": ([plain("p", on=None), 40], [plain("p", on=None), 46]),
    "pod that fits": (
        [plain("p", "9", on=None, said="no"), 30, plain("q"), 30],
        [plain("p", "8", on=None, said="no"), 30, plain("q"), 30],
    ),
    "pause in binding": (
        [plain("p", "9", on=None, said="no"), 30, plain("q"), 30],
        [plain("p", "9", on=None, said="no"), 46],
    ),
}


@pytest.mark.parametrize("fault", CASES)
def test_a_planted_fault_is_found_and_its_sound_twin_passes(fault):
    sound, planted = CASES[fault]
    assert judged(*sound).faults == []
    assert any(fault in each for each in judged(*planted).faults)


@pytest.mark.parametrize("left", [plain("p"), locked("p"), claims.held("p", "gpu-0")])
def test_nothing_may_be_left_at_the_end(left):
    clean, littered = judged(), judged(left)
    clean.finish()
    littered.finish()
    assert (len(clean.faults), len(littered.faults)) == (0, 1)


def test_a_leak_shows_in_the_slope_and_a_cache_that_fills_does_not():
    filling = [Sample(n, 10 * n, 2**20 * min(n, 20)) for n in range(90)]
    leaking = [each._replace(memory=each.memory + 600 * each.bound) for each in filling]
    assert [round(growth(each).bytes_a_pod) for each in (filling, leaking)] == [0, 600]


def test_the_judge_loads_nothing_of_berths():
    code = "import sys, benchmarks.soak.judge; sys.exit('berth' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
