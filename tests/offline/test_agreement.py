"""The terminal, the JSON, the page's data and a pod's condition give one answer."""

import base64
import gzip
import json
import math
import re

import pytest
from msgspec.structs import replace

from berth.engine.api import NodeSeen, Refused
from berth.kube.scheduler.reasons import changed_reasons
from berth.kube.write.conditions import condition_message
from berth.model.frozen import FrozenMap
from berth.model.refusal import Reason, Refusal
from berth.offline.scenario import read_scenario
from tests.support import busy
from tests.support.command import run
from tests.support.situations import Situation

NOTES = {"QuotaBorrowed", "PastUse", "BudgetLeft"}
"""They tell of the queue, not of what refuses the pod, and are not written to it."""
STRANGER = re.escape("a pod of another namespace")


def crowded(seed):
    """Beside its job, pods of one workload that differ."""
    objects = Situation(seed).objects()
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "mix", "uid": "1", "controller": True}
    like = next(each for each in reversed(objects) if each["kind"] == "Pod")
    for number, requests in enumerate([{"cpu": "33"}, {"cpu": "34"}, {"memory": "1Ti"}]):
        metadata = {"name": f"mix-{number}", "namespace": "b", "ownerReferences": [owner]}
        container = {"name": "main", "image": "x", "resources": {"requests": requests}}
        objects.append(like | {"metadata": metadata, "spec": {"containers": [container]}})
    return objects


def page_data(file):
    """By pod: the reasons in the picture, and the answer in its job's details."""
    picture, details = re.findall(r'id="(?:picture|job-details)">(.*?)</script>', file.read_text())
    picture, details = json.loads(picture), json.loads(gzip.decompress(base64.b64decode(details)))
    for name, job, _, _, _, *reasons in picture["pods"]:
        namespace, title, _ = picture["jobs"][job]
        for answer in (it for it in details[f"{namespace}/{title}"][3] if name in it["pods"]):
            yield (namespace, name), (picture["reasons"][reasons[0]], answer)


def conditions(objects, cordons_late):
    """With `cordons_late`, each pod is refused before they are set, and not tried again after."""
    scenario = read_scenario([objects], None)
    engine, now, decisions = scenario.engine(preemption="off"), scenario.now, []
    for cordoned in (False, True) if cordons_late else (True,):
        for node in (each for each in scenario.nodes if each.cordoned and cordons_late):
            full = replace(
                node, cordoned=cordoned, allocatable=FrozenMap(node.allocatable | {"pods": 0})
            )
            decisions += engine.handle(NodeSeen(full), now)
        decisions += engine.decide(now)
        while engine.busy:
            decisions += engine.decide(now)
    for event in changed_reasons(engine, list(engine.tasks), math.inf):
        decisions += engine.handle(event, now)
    return {
        (each.pod.namespace, each.pod.name): condition_message(each.reasons, each.start)
        for each in decisions
        if type(each) is Refused
    }


def check(objects, folder, with_conditions):
    flags = "plan", "-", "--preemption", "off"
    plan = json.loads(run(*flags, "-o", "json", "--html", folder / "p.html", given=objects).stdout)
    blocks = run(*flags, "--all", given=objects).stdout.split("\n\n")
    page = dict(page_data(folder / "p.html"))
    has_cordons = with_conditions and any(
        it["spec"].get("unschedulable") for it in objects if it["kind"] == "Node"
    )
    on_pods = [conditions(objects, late) for late in {False, has_cordons} if with_conditions]
    waiting = [pod for pod in plan["pods"] if pod["state"] != "placed"]
    for pod in waiting:
        key, reasons = (pod["namespace"], pod["name"]), [[*it.values()] for it in pod["reasons"]]
        shortfalls = pod["nearestMiss"]["shortfalls"] if pod["nearestMiss"] else []
        start = pod["start"]["message"] if pod["start"] else ""
        in_picture, answer = page[key]
        assert in_picture == answer["reasons"] == reasons
        assert (answer["shortfalls"], answer["start"]) == (shortfalls, start)

        said = [*(message for _, message, _ in reasons), *(it["fix"] for it in shortfalls), start]
        names = "/".join(key), pod["workload"], f"Gang/{(pod['gang'] or '').rpartition('/')[2]}:"
        own = (block for block in blocks if any(name in block for name in names))
        assert any(all(words in block for words in said) for block in own), key
        causes = [each for each in reasons if each[0] not in NOTES]
        prose = "; ".join(str(Reason(Refusal(code, text), nodes)) for code, text, nodes in causes)
        codes = ", ".join(sorted({code for code, *_ in causes}))
        for message in (each[key] for each in on_pods):
            told = re.fullmatch(r"(.*?)(?:\. Starts: (.*))? \[(.*)]", message)
            assert (told[1], told[3]) == (prose, codes), key
            if told[2]:  # Only a pod at the head of the line is told, and not of others' pods.
                assert re.fullmatch(re.escape(told[2]).replace(STRANGER, r"\S+"), start), key
    return len(waiting)


@pytest.mark.parametrize("seed", range(20))
def test_on_small_clusters(seed, tmp_path):
    assert check(crowded(seed), tmp_path, with_conditions=True) >= 3


def test_on_the_busy_cluster(tmp_path):
    assert check(busy.generate(20, 1), tmp_path, with_conditions=False) > 10
