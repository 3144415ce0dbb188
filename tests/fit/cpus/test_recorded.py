"""`berth plan` against what a real kubelet answered, one step at a time."""

import json
from collections import Counter
from pathlib import Path

import pytest

import berth
from berth.formats.kubelet.annotations import to_details
from berth.model.cpus import Pinning
from berth.model.cpusets import format_set, parse_set, union
from berth.model.quantities import to_millis
from berth.offline.scenario import read_scenario
from tests.support import machines
from tests.support.machines import GPU

OWN = sorted(Path(__file__).with_name("recorded").glob("*.jsonl"))
SKEWED = Path(__file__).with_name("recorded") / "skewed-memory.json"
SHARED = Path(__file__).parents[4] / "shared/cases"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="../shared/cases is absent")


def histories(steps):
    """Each step that adds a pod, with the admitted steps whose pods are there at the time."""
    alive = {}
    for step in steps:
        if "delete" in step:
            del alive[step["delete"]]
        else:
            yield step, list(alive.values())
            for name, numa in step.get("regrouped", {}).items():
                alive[name] = alive[name] | {"numa": numa}
            if step["verdict"] == "admitted":
                alive[step["add"]] = step


def documents(rows, kubelet, step, alive, room, stock=None):
    held = {each["add"]: each["cpus"] for each in alive}
    numa = step.get("before") or {each["add"]: each.get("numa", {}) for each in alive}
    node = machines.node("n", rows, kubelet, held, stock, numa)
    node["status"] = {"allocatable": room}
    bound = [machines.pod_of(each, each["add"], nodeName="n") for each in alive]
    return [node, *bound, machines.pod_of(step, step["add"])]


def assert_same_verdict(planned, step):
    if step["verdict"] == "admitted":
        assert (planned.state, planned.reasons) == ("placed", ()), step
    else:  # Kubelet names only the first quantity that falls short.
        codes = [reason.code for reason in planned.reasons]
        assert step["verdict"] in codes, step
        assert len(codes) == 1 or all(code.startswith("OutOf") for code in codes)


@needs_shared
@pytest.mark.usefixtures("without_fixes")
def test_every_step_with_cpus_alone():
    count = 0
    for path in sorted((SHARED / "cpus").rglob("*.json")):
        case = json.loads(path.read_text())
        rows, kubelet = case["topology"], case["kubelet"]
        reserved = 1000 * parse_set(kubelet.get("reservedSystemCPUs", "")).bit_count()
        reserved = reserved or to_millis(kubelet["kubeReserved"]["cpu"])
        room = {"cpu": f"{1000 * len(rows) - reserved}m", "memory": "4Gi", "pods": "110"}
        for step, alive in histories(case["steps"]):
            (planned,) = berth.plan(documents(rows, kubelet, step, alive, room)).pods
            assert_same_verdict(planned, step)
            assert planned.cpus == step["cpus"], (path.name, step)
        count += len(case["steps"])
    assert count >= 1141


@needs_shared
def test_every_configuration_starts_or_not_as_kubelet_does():
    shapes = {"2s4n": (2, 4, 16), "2s1n": (2, 1, 12), "2s12n": (2, 12, 24, 1)}
    cases = json.loads((SHARED / "kubelet/startup.json").read_text())
    for case in cases:
        rows = machines.machine(*shapes[case["topology"]])
        first, *_ = to_details(machines.annotations(rows, case["kubelet"]))
        assert ("kubelet would not start" in str(first)) == bool(case["error"]), case


def freed_while_shared(steps):
    """The position of the first departure that frees a CPU which kubelet had also given another.

    From there on kubelet holds that CPU to be free, which no list of holders shows.
    """
    held = {}
    for position, step in enumerate(steps):
        if "delete" not in step:
            held[step["add"]] = union(map(parse_set, step.get("cpus", {}).values()))
        elif held.pop(step["delete"]) & union(held.values()):
            return position
    return len(steps)


@pytest.mark.parametrize("path", OWN, ids=lambda path: path.stem)
@pytest.mark.usefixtures("without_fixes")
def test_devices_memory_and_odd_machines(path):
    head, *steps = map(json.loads, path.read_text().splitlines())
    rows, kubelet, stock = machines.machine(**head["machine"]), head["kubelet"], head["stock"]
    # Kubelet picks devices at random from all that its hint covers.
    devices_are_certain = kubelet["topologyManagerPolicy"] == "single-numa-node" and all(
        nodes.isdecimal() for nodes in stock.get(GPU, ())
    )
    for step, alive in histories(steps[: freed_while_shared(steps)]):
        if "stock" in step:  # Kubelet lost memory while it took this step, unseen until then.
            stock = step["stock"]
            continue
        given = documents(rows, kubelet, step, alive, head["room"], stock)
        (planned,) = berth.plan(given).pods
        assert_same_verdict(planned, step)
        assert planned.cpus == step.get("cpus", {}), step
        predicted, recorded = predicted_numa(given, step["add"]), dict(step.get("numa", {}))
        if not devices_are_certain:
            totals = [Counter(each.pop(GPU, {})).total() for each in (predicted, recorded)]
            assert totals[0] == totals[1], step
        assert predicted == recorded, step


def predicted_numa(given, uid):
    engine = read_scenario([given], None).engine()
    engine.decide(0)
    held = engine.cache.assignments.get(uid)
    pinning = (held and held.grant(engine.cluster.cpus)) or Pinning()
    return {r: {format_set(n): amount for n, amount in each} for r, each in pinning.numa.items()}


@pytest.mark.parametrize("case", json.loads(SKEWED.read_text()), ids=lambda c: c["step"]["add"])
def test_memory_that_lies_elsewhere_than_its_holders_suggest(case):
    """Single steps from long runs under best-effort, after pods had spanned NUMA nodes."""
    head, step = case["head"], case["step"]
    rows = machines.machine(**head["machine"])
    given = documents(rows, head["kubelet"], step, case["alive"], head["room"], head["stock"])
    (planned,) = berth.plan(given).pods
    assert planned.cpus == step["cpus"]
    assert predicted_numa(given, step["add"])["memory"] == step["numa"]["memory"]
