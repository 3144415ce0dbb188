"""Records what real Kueue does in the scenarios of `tests/support/kueue_scenarios.py`.

    python -m tests.queues.kueue.record BINARY CRDS --configuration 0 --scenarios 100

Every ClusterQueue gets an admission check that applies to none of its flavors. While that is
inactive Kueue admits nothing, so a whole step is in place before Kueue's first cycle sees it.
"""

import argparse
import contextlib
import copy
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3

from tests.queues.kueue import recorded
from tests.support import kueue
from tests.support.control_plane import ControlPlane, Rejected, path_of
from tests.support.kueue_scenarios import CONFIGURATIONS, CONTESTED, SHARED, Scenario, thing
from tests.support.processes import wait_for

QUIET_SECONDS = 1.5
"""Kueue tries its parked workloads again a second after a change."""
MOST_CYCLES = 14
_TINY = {"spec": {"containers": [{"name": "c", "image": "x"}]}}
MOST_CHANGES = 80
"""In one step of one scenario. Beyond it, its workloads are evicting each other for ever."""


def definition(group, version, kind):
    """Enough for Kueue's integration, which needs no operator."""
    plural, anything = f"{kind.lower()}s", {"x-kubernetes-preserve-unknown-fields": True}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", **anything}},
    }
    names = {"kind": kind, "plural": plural}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
    return thing(
        "CustomResourceDefinition", f"{plural}.{group}", "apiextensions.k8s.io/v1", spec=spec
    )


def condition(type_, status, reason):
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {
        "type": type_,
        "status": status,
        "reason": reason,
        "message": "",
        "lastTransitionTime": now,
    }


def condition_of(workload, type_):
    conditions = workload.get("status", {}).get("conditions", ())
    return next((it for it in conditions if it["type"] == type_ and it["status"] == "True"), None)


def admission_of(workload):
    return (
        None if condition_of(workload, "Finished") else workload.get("status", {}).get("admission")
    )


class Workloads(threading.Thread):
    """Follows all Workloads, by namespace and the scenario's name for each."""

    def __init__(self, plane):
        super().__init__(daemon=True)
        self._plane, self.seen, self.lost = plane, {}, set()
        self.changes, self.changed = {}, time.monotonic()

    def run(self):
        plane = self._plane
        pool = urllib3.PoolManager(ca_certs=plane.authority_file, retries=False)
        headers = {"Authorization": f"Bearer {plane.token}"}
        url, version = f"{plane.url}{kueue.API}/workloads?watch=true&resourceVersion=", "0"
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            while True:
                for line in pool.request(
                    "GET", url + version, headers=headers, preload_content=False
                ):
                    event = json.loads(line)
                    version = (
                        event.get("object", {}).get("metadata", {}).get("resourceVersion", "0")
                    )
                    if version != "0":
                        self._note(**event)
                time.sleep(0.1)

    def _note(self, type, object):
        metadata = object["metadata"]
        owner = (metadata.get("ownerReferences") or [metadata])[0]["name"]
        key = metadata["namespace"], owner.partition("-")[0]
        if type == "DELETED":
            object["status"] = {}
        before, self.seen[key] = self.seen.get(key, {}), object
        is_evicted = admission_of(object) and condition_of(object, "Evicted")
        if key[0] != "default" and (admission_of(before) != admission_of(object) or is_evicted):
            scenario = key[0].partition("-")[0]
            self.changes[scenario] = self.changes.get(scenario, 0) + 1
            self.changed = time.monotonic()
        if is_evicted or (admission_of(before) and not admission_of(object)):
            self.lost.add(key)
        if is_evicted and not metadata.get("ownerReferences"):
            self._stop(object)

    def _stop(self, workload):
        """What a job's controller does once its pods are gone."""
        ended = ("QuotaReserved", "Admitted", "Requeued")
        conditions = [it for it in workload["status"]["conditions"] if it["type"] not in ended]
        is_preempted = condition_of(workload, "Evicted")["reason"] == "Preempted"
        conditions += [condition(it, "False", "Pending") for it in ended[:2]]
        conditions += [condition("Requeued", "True", "Preempted")] * is_preempted
        patch = {
            "metadata": {"resourceVersion": workload["metadata"]["resourceVersion"]},
            "status": {"admission": None, "conditions": conditions},
        }
        with contextlib.suppress(Rejected):  # A newer version is on its way.
            self._plane.api.patch(f"{path_of(workload)}/status", patch)


class Recorder:
    def __init__(self, plane, scenarios):
        self.api, self.scenarios = plane.api, scenarios
        self.workloads, self.restless = Workloads(plane), set()
        self.workloads.start()

    def set_up(self):
        self.api.create_all(SHARED)
        flavor = {"name": "plain", "resources": [{"name": "pods", "nominalQuota": 10**6}]}
        groups = [{"coveredResources": ["pods"], "flavors": [flavor]}]
        self.api.create(
            thing("ClusterQueue", "ticks", spec={"namespaceSelector": {}, "resourceGroups": groups})
        )
        self.api.create(
            thing("LocalQueue", "ticks", namespace="default", spec={"clusterQueue": "ticks"})
        )
        self._activate("budget", "True")
        gates = [
            thing("AdmissionCheck", it.name, spec={"controllerName": "test"})
            for it in self.scenarios
        ]
        self.api.create_all(gates)
        objects = [_gated(each, it) for it in self.scenarios for each in it.setups[0]]
        self.api.create_all(each for each in objects if each["kind"] == "Namespace")
        self.api.create_all(each for each in objects if each["kind"] != "Namespace")

    def change(self):
        for scenario in self.scenarios:
            for each in scenario.waves[0]:
                self._change_workload(scenario, each)
            for old, new in zip(*scenario.setups, strict=True):
                if old != new:
                    self.api.patch(path_of(new), {"spec": _gated(new, scenario)["spec"]})

    def _change_workload(self, scenario, each):
        workload = self.workloads.seen[each.namespace, each.name]
        path, status = path_of(workload), workload.get("status", {})
        if each.name in scenario.ending:
            conditions = [*status.get("conditions", ()), condition("Finished", "True", "Succeeded")]
            self.api.patch(f"{path}/status", {"status": {"conditions": conditions}})
        elif each.name in scenario.deactivated:
            self.api.patch(path, {"spec": {"active": False}})
        elif each.name in scenario.shrinking and admission_of(workload):
            spare = [{"name": each.pod_sets[-1]["name"], "count": 1}]
            self.api.patch(f"{path}/status", {"status": {"reclaimablePods": spare}})

    def submit(self, step):
        """Kueue tells age by the second, so a scenario gets one workload in each."""
        for place in range(max(len(it.waves[step]) for it in self.scenarios)):
            batch = [it.waves[step][place] for it in self.scenarios if place < len(it.waves[step])]
            self.api.create_all(written for each in batch for written in each.objects)
            keys = {(each.namespace, each.name) for each in batch}
            wait_for("the Workloads", lambda keys=keys: keys <= set(self.workloads.seen), 120)
            time.sleep(1.02 - time.time() % 1)

    def settle(self):
        """Closing and opening again has Kueue try once more whatever it has parked."""
        self.workloads.changes.clear()
        moving = self.scenarios
        while moving:
            self._wait_for_quiet()
            before = dict(self.workloads.changes)
            for scenario in moving:
                self._activate(scenario.name, "True")
                time.sleep(0.02 if before else 0.25)
            self._wait_for_rest()
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda it: self._activate(it.name, "False"), moving))
            changes = self.workloads.changes
            moving = [it for it in moving if changes.get(it.name) != before.get(it.name)]
            moving = [it for it in moving if it.name not in self.restless]
        self._wait_for_quiet()

    def _wait_for_rest(self):
        """On a busy machine, time alone does not tell. A queue admits one workload in a cycle, so
        a line of tiny ones counts out as many cycles as a scenario can need."""
        while True:
            self._wait_for_quiet()
            before = dict(self.workloads.changes)
            self._count_cycles()
            if before == self.workloads.changes:
                return

    def _count_cycles(self):
        seen = self.workloads.seen
        names = [f"tick{len(seen) + number}" for number in range(MOST_CYCLES)]
        spec = {"queueName": "ticks", "podSets": [{"name": "main", "template": _TINY}]}
        self.api.create_all(thing("Workload", it, namespace="default", spec=spec) for it in names)

        def are_admitted():
            self._stop_the_restless()
            return all(admission_of(seen.get(("default", name), {})) for name in names)

        wait_for("Kueue's cycles", are_admitted)

    def _wait_for_quiet(self):
        self.workloads.changed = time.monotonic()
        while time.monotonic() < self.workloads.changed + QUIET_SECONDS:
            time.sleep(0.1)
            self._stop_the_restless()

    def _stop_the_restless(self):
        for name, count in list(self.workloads.changes.items()):
            if count > MOST_CHANGES and name not in self.restless:
                self.restless.add(name)
                self._activate(name, "False")

    def _activate(self, name, status):
        conditions = [condition("Active", status, "Test")]
        path = f"{kueue.API}/admissionchecks/{name}/status"
        self.api.patch(path, {"status": {"conditions": conditions}})

    def answer(self, scenario, step):
        if scenario.name in self.restless:
            return None
        found = {}
        for each in (each for wave in scenario.waves[: step + 1] for each in wave):
            key = each.namespace, each.name
            found[each.name] = _fate(self.workloads.seen[key], key in self.workloads.lost)
        return found


def _gated(written, scenario):
    if written["kind"] != "ClusterQueue":
        return written
    written = copy.deepcopy(written)
    strategy = written["spec"].setdefault("admissionChecksStrategy", {"admissionChecks": []})
    strategy["admissionChecks"].append({"name": scenario.name, "onFlavors": ["none"]})
    return written


def _fate(workload, is_evicted):
    metadata, admission = workload["metadata"], admission_of(workload)
    fate = {"uid": metadata["uid"][:6], "created": metadata["creationTimestamp"]}
    fate["priority"] = workload["spec"].get("priority", 0)
    if is_evicted:
        fate["evicted"] = True
    if admission:
        fate["reserved"] = condition_of(workload, "QuotaReserved")["lastTransitionTime"]
        fate["admitted"] = bool(condition_of(workload, "Admitted"))
        fate["podSets"] = admission["podSetAssignments"]
    return fate


def record(binary, crds, scenarios, folder, verbosity=0):
    """Scenarios of one configuration, each with Kueue's answers in both steps."""
    with ControlPlane(folder) as plane:
        plane.api.create(definition("jobset.x-k8s.io", "v1alpha2", "JobSet"))
        plane.api.create(definition("kubeflow.org", "v1", "PyTorchJob"))
        with kueue.running(plane, binary, crds, verbosity, **scenarios[0].configuration):
            recorder, steps = Recorder(plane, scenarios), []
            recorder.set_up()
            for step in range(2):
                recorder.workloads.lost.clear()
                if step:
                    recorder.change()
                recorder.submit(step)
                recorder.settle()
                steps.append([recorder.answer(each, step) for each in scenarios])
    return {
        str(each.seed): {"digest": recorded.digest(each), "steps": answers}
        for each, *answers in zip(scenarios, *steps, strict=True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("crds", type=Path)
    parser.add_argument("--configuration", type=int, choices=range(len(CONFIGURATIONS)), default=0)
    parser.add_argument("--scenarios", type=int, default=100)
    parser.add_argument("--contested", type=int, default=0, help="So many more, of that kind.")
    parser.add_argument("--into", type=Path, default=recorded.ANSWERS, help="It is added to.")
    parser.add_argument("--logs", type=Path, help="Keep Kueue's verbose log in this folder.")
    given = parser.parse_args()
    step = len(CONFIGURATIONS)
    seeds = [
        first + given.configuration + number * step
        for first, count in ((0, given.scenarios), (CONTESTED, given.contested))
        for number in range(count)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder, scenarios = given.logs or Path(scratch), list(map(Scenario, seeds))
        answers = record(given.binary, given.crds, scenarios, folder, 2 * bool(given.logs))
    recorded.save((recorded.load(given.into) if given.into.exists() else {}) | answers, given.into)


if __name__ == "__main__":
    main()
