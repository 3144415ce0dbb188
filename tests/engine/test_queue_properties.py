"""Random queues, gangs and pods. The judge counts from the pods alone, never from the accounts."""

from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from berth.engine.messages import (
    PodGone,
)
from berth.model.pod import Submission
from berth.model.topology import TopologyConstraint
from tests.support.model import node
from tests.support.queues import World, group, job, members, queues, task_groups

LEAVES = ["p.a", "p.b", "c"]
QUICK = {"phases": [Phase.generate], "derandomize": True, "deadline": None, "database": None}


@st.composite
def trees(draw):
    """A queue file, with each queue's guarantee and maximum in CPUs."""
    owed = {leaf: draw(st.integers(0, 4)) for leaf in LEAVES}
    most = {leaf: max(owed[leaf], 1) + draw(st.integers(0, 6)) for leaf in LEAVES}
    owed["p"] = draw(st.sampled_from([0, owed["p.a"] + owed["p.b"]]))
    most["p"] = max(most["p.a"], most["p.b"], owed["p.a"] + owed["p.b"])

    def text(path, more=""):
        guarantee = f"guaranteed: {{vcore: {owed[path]}}}, " if owed[path] else ""
        return (
            f"{{name: {path[-1]}, resources: {{{guarantee}max: {{vcore: {most[path]}}}}}, {more}}}"
        )

    extra = draw(
        st.sampled_from(["", "maxapplications: 2", "properties: {application.sort.policy: fair}"])
    )
    parent = text("p", f"queues: [{text('p.a')}, {text('p.b')}]")
    return queues(f"{parent}, {text('c', extra)}"), owed, most


@st.composite
def workloads(draw, name):
    """The objects and pods of a lone pod, a pod group or a task group."""
    leaf, size = draw(st.sampled_from(LEAVES)), draw(st.integers(1, 3))
    cpu, priority = draw(st.integers(1, 3)), draw(st.integers(0, 1))
    kind = draw(st.sampled_from(["pod", "pod", "group", "Soft", "Hard"]))
    if kind == "pod":
        return [], [job(name, leaf, cpu=cpu, priority=priority)]
    if kind == "group":
        topology = draw(
            st.sampled_from(
                [None, TopologyConstraint("rack", True), TopologyConstraint("rack", False)]
            )
        )
        count, submission = size + draw(st.integers(-1, 1)), Submission(name, f"root.{leaf}")
        pods = members(
            name, count, topology=topology, cpu=cpu, priority=priority, submission=submission
        )
        return [group(name, size, timeout=100)], pods
    member = task_groups(name, kind, lead=(1, 1), work=(size, cpu))
    common = {"queue": f"root.{leaf}", "priority": priority}
    workers = [member("work", n, **common) for n in range(draw(st.integers(0, size)))]
    return [], [member("lead", **common), *workers]


NODES = st.builds(node, st.sampled_from("xyz"), st.integers(2, 6), rack=st.sampled_from("12"))


def cpus(pods, path):
    inside = (pod for pod in pods if f"{pod.submission.queue}.".startswith(f"root.{path}."))
    return sum(pod.demand.resources["cpu"] for pod in inside) // 1000


@settings(max_examples=75, **QUICK)
@given(trees(), st.lists(NODES, min_size=1), st.tuples(*(workloads(f"w{n}") for n in range(8))))
def test_a_fixed_workload_keeps_the_laws_and_comes_to_rest(tree, nodes, arrivals):
    config, owed, most = tree
    world = World(config, *nodes)
    manifests = {pod.name: pod for _, pods in arrivals for pod in pods}
    minima = {
        gang.name: gang.minimum for cluster_objects, _ in arrivals for gang in cluster_objects
    }

    def step(*things, seconds=0):
        """Returns whether anything was evicted. A controller makes each victim again."""
        before, count = list(world.pods.values()), len(world.evicted)
        world.run(*things, seconds=seconds)
        victims = [manifests[name] for name in world.evicted[count:]]
        staying = [pod for pod in world.pods.values() if not pod.terminating]
        for path in most:
            assert cpus(world.pods.values(), path) <= most[path]
        for leaf in LEAVES:
            if cpus(victims, leaf):
                assert cpus(staying, leaf) >= owed[leaf], (before, victims)
        running = Counter(pod.membership.gang for pod in staying if pod.membership)
        assert all(running[gang] == 0 or running[gang] >= least for gang, least in minima.items())
        if victims:
            step(*(PodGone(victim.uid) for victim in victims), *victims)
        return bool(victims)

    for cluster_objects, pods in arrivals:
        step(*cluster_objects, *pods)
    for _ in range(12):
        step(seconds=31)
    assert not any(step(seconds=31) for _ in range(4))
