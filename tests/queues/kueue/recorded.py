"""Real Kueue's answers, the input that `plan` gets for each, and both outcomes in one form."""

import copy
import functools
import hashlib
import itertools
import json
import lzma
import re
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import berth
from berth.queues.kueue import verdicts
from tests.support.kueue_scenarios import (
    CONFIGURATIONS,
    GPU,
    MIG,
    SCRATCH,
    SHARED,
    VERSION,
    Scenario,
    thing,
)

ANSWERS = Path(__file__).with_name("answers.json.xz")
_WAITS_FOR_CHECK = "AdmissionCheckPending"
_scenario = functools.cache(Scenario)


def load(path=ANSWERS):
    return json.loads(lzma.decompress(path.read_bytes()))


def save(answers, path):
    path.write_bytes(lzma.compress(json.dumps(answers, sort_keys=True).encode()))


def digest(scenario):
    """Tells when the generator no longer makes what was recorded."""
    waves = [[each.objects for each in wave] for wave in scenario.waves]
    changes = map(sorted, (scenario.ending, scenario.deactivated, scenario.shrinking))
    text = json.dumps([scenario.configuration, scenario.setups, waves, *changes], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _nodes():
    """Room for everything on each kind of node, so that only Kueue decides."""
    room = dict.fromkeys(("cpu", "pods", GPU, MIG, SCRATCH), "100000") | {"memory": "100Ti"}
    for pool, model in itertools.product(("owned", "spot"), ("a100", "h100", "l4")):
        labels = {"pool": pool, "model": model}
        yield thing("Node", f"{pool}-{model}", "v1", labels=labels, status={"allocatable": room})


def _stored(written, uid, **metadata):
    written = copy.deepcopy(written)
    written["metadata"] |= {"uid": uid, "resourceVersion": "1", **metadata}
    return written


def _dumped(scenario, each, fate, later):
    """A workload of the first wave, as a dump has it before the second step."""
    is_running, owners = fate.get("admitted", False), []
    for written in each.objects if each.kind != "Workload" else ():
        stored = _stored(written, f"{each.namespace}/{written['metadata']['name']}")
        spec = stored["spec"]
        if each.kind == "Pod" and fate.get("evicted"):
            # Its pods are deleted. By a race of Kueue's, its Workload may still queue without them.
            if "reserved" in fate | later:
                break
            return
        if is_running and each.kind == "Pod":
            del spec["schedulingGates"]
        elif is_running:
            spec.get("runPolicy", spec)["suspend"] = False
        if is_running and each.kind == "Job":
            spec["parallelism"] = fate["podSets"][0]["count"]
        owners.append(
            {it: stored[it] for it in ("apiVersion", "kind")} | {"name": stored["metadata"]["name"]}
        )
        yield stored
    pod_sets = copy.deepcopy(each.pod_sets)
    if each.kind == "Pod":  # As the API server has stored it.
        resources = pod_sets[0]["template"]["spec"]["containers"][0]["resources"]
        resources["requests"] = resources["limits"] | resources.get("requests", {})
    spec = {"queueName": each.queue, "priority": fate["priority"], "podSets": pod_sets}
    spec["active"] = each.name not in scenario.deactivated
    status = {}
    if "reserved" in fate:
        status["admission"] = {"clusterQueue": each.queue, "podSetAssignments": fate["podSets"]}
        status["conditions"] = [
            {"type": "QuotaReserved", "status": "True", "lastTransitionTime": fate["reserved"]},
            {"type": "Admitted", "status": str(is_running)},
        ]
        if each.name in scenario.shrinking:
            status["reclaimablePods"] = [{"name": each.pod_sets[-1]["name"], "count": 1}]
    workload = thing("Workload", each.name, VERSION, each.namespace, spec=spec, status=status)
    yield _stored(workload, fate["uid"], creationTimestamp=fate["created"], ownerReferences=owners)


def objects_of(scenario, step, steps):
    """The second step starts from Kueue's answer in the first."""
    yield from scenario.setups[step]
    for each in scenario.waves[0] if step else ():
        if each.name not in scenario.ending:
            yield from _dumped(
                scenario, each, steps[0][each.name], (steps[1] or steps[0])[each.name]
            )
    for each in scenario.waves[step]:
        yield from each.objects


def input_of(scenarios, step, answers):
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        **scenarios[0].configuration,
    }
    own = (objects_of(each, step, answers[str(each.seed)]["steps"]) for each in scenarios)
    return [configuration, *SHARED, *_nodes(), *itertools.chain(*own)]


def _key(namespace, name):
    return namespace.partition("-")[0], name.rpartition("/")[2].partition("-")[0]


def planned(scenarios, step, answers):
    """By scenario: the pods that have quota, by workload; and the victims."""
    with mock.patch.object(verdicts, "MOST_TRIED", 0):  # Trying the fixes would double the time.
        plan = berth.plan(input_of(scenarios, step, answers))
    pods, victims = defaultdict(dict), defaultdict(set)
    for pod in plan.pods:
        scenario, name = _key(pod.namespace, pod.workload)
        codes = {each.code for each in pod.reasons}
        # The nodes publish no devices, so a pod with a claim gets no further than its quota.
        is_let = pod.state == "placed" or "OutOfDevices" in codes
        own = pods[scenario].setdefault(name, Counter())
        if is_let or _WAITS_FOR_CHECK in codes:
            own[is_let, *sorted(pod.flavors.items())] += 1
    named = [victim for pod in plan.pods for victim in pod.evicts]
    named += re.findall(r"(?m)^(\S+) would be evicted", "\n".join(plan.warnings))
    for victim in named:
        scenario, name = _key(*victim.split("/"))
        victims[scenario].add(name)
    outcomes = {}
    for scenario in scenarios:
        own, first = pods[scenario.name], answers[str(scenario.seed)]["steps"][0]
        for each in scenario.waves[0] if step else ():
            # A plan lists no pods for a Workload without a job that stays admitted.
            stays = each.name not in {*victims[scenario.name], *scenario.ending}
            if each.kind == "Workload" and stays and first[each.name].get("admitted"):
                own[each.name] = _pods(scenario, each, first[each.name], first)
        outcomes[scenario.seed] = {k: v for k, v in own.items() if v}, victims[scenario.name]
    return outcomes


def _pods(scenario, each, fate, first):
    """`first` is None in the first step."""
    pods = Counter()
    has_shrunk = (
        first and each.name in scenario.shrinking and "reserved" in first.get(each.name, ())
    )
    for pod_set, asked in zip(fate.get("podSets", ()), each.pod_sets, strict=False):
        count = min(
            pod_set["count"], asked["count"] - bool(has_shrunk and asked is each.pod_sets[-1])
        )
        pods[fate["admitted"], *sorted(pod_set.get("flavors", {}).items())] += count
    return +pods


def observed(scenario, step, answers):
    """As `planned`, for one scenario."""
    steps = answers[str(scenario.seed)]["steps"]
    first, fates = steps[0] if step else None, steps[step]
    everyone = [each for wave in scenario.waves[: step + 1] for each in wave]
    pods = {each.name: _pods(scenario, each, fates[each.name], first) for each in everyone}
    victims = {
        name
        for name, fate in (first or {}).items()
        if "reserved" in fate and fates[name].get("evicted") and name not in scenario.ending
    }
    return {name: each for name, each in pods.items() if each}, victims


def scenarios_of(configuration, answers):
    seeds = sorted(map(int, answers))
    return [_scenario(seed) for seed in seeds if seed % len(CONFIGURATIONS) == configuration]


def differences(configuration, answers):
    """Each scenario and step in which Kueue came to rest, and the plan says otherwise."""
    for step in range(2):
        everyone = scenarios_of(configuration, answers)
        rested = [it for it in everyone if answers[str(it.seed)]["steps"][step] is not None]
        outcomes = planned(rested, step, answers) if rested else {}
        for each in rested:
            if outcomes[each.seed] != observed(each, step, answers):
                yield each, step
