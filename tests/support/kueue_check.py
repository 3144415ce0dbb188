"""Objects for Berth's admission check, and a stand-in that takes Kueue's steps when told to."""

from tests.support.control_plane import path_of
from tests.support.kueue_objects import GPU, K, flavor
from tests.support.manifests import container, manifest
from tests.support.objects import custom_kind, pod
from tests.support.processes import wait_for

GROUP = K.rstrip("/")


def admission_check(version="v1beta2", name="berth", controller="berth/capacity", **annotations):
    metadata, spec = {"annotations": annotations}, {"controllerName": controller}
    return manifest(K + version, "AdmissionCheck", name, metadata, spec=spec)


def pod_set(name="main", count=1, gpus=1, metadata=None, **spec):
    containers = [container(limits={GPU: str(gpus)} if gpus else {})]
    spec = {"schedulerName": "berth", "containers": containers, **spec}
    return {"name": name, "count": count, "template": {"metadata": metadata or {}, "spec": spec}}


def gpu_pod(name, gpus, **spec):
    return pod(name, resources={GPU: str(gpus)}, **spec)


def check_of(workload):
    states = workload.get("status", {}).get("admissionChecks", ())
    return next((each for each in states if each["name"] == "berth"), {})


def has_condition(stored, kind, status="True"):
    conditions = stored.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (kind, status) for each in conditions)


def wait_for_placeholders(berth, count):
    wait_for(f"{count} placeholders", lambda: berth.metric("berth_placeholders") == count)


class StandIn:
    """Its definitions take any fields. There is one flavor, `h100`."""

    def __init__(self, cluster, version="v1beta2"):
        self._api, self._version = cluster.api, K + version
        status = {"subresources": {"status": {}}}
        scopes = {
            "Workload": "Namespaced",
            "AdmissionCheck": "Cluster",
            "ResourceFlavor": "Cluster",
        }
        self._api.create_all(custom_kind(GROUP, version, *it, **status) for it in scopes.items())
        self._api.create(flavor("h100") | {"apiVersion": self._version})

    def path(self, name):
        return f"/apis/{self._version}/namespaces/default/workloads/{name}"

    def submit(self, name, *pod_sets, **options):
        """It gets its quota at once."""
        metadata, spec = {"namespace": "default"}, {"podSets": pod_sets}
        self._api.create(manifest(self._version, "Workload", name, metadata, spec=spec))
        self.reserve(name, **options)

    def reserve(self, name, others=(), retries=None, **assignment):
        pod_sets = self._api.get(self.path(name))["spec"]["podSets"]
        given = [
            {"name": it["name"], "count": it["count"], "flavors": {GPU: "h100"}, **assignment}
            for it in pod_sets
        ]
        own = {"name": "berth", "state": "Pending", "message": "", "retryCount": retries}
        self.set_status(
            name,
            admission={"clusterQueue": "main", "podSetAssignments": given},
            admissionChecks=[*others, own],
            conditions=[{"type": "QuotaReserved", "status": "True"}],
        )

    def set_status(self, name, **status):
        self._api.patch(f"{self.path(name)}/status", {"status": status})

    def set_condition(self, name, kind):
        self.set_status(name, conditions=[{"type": kind, "status": "True"}])

    def check(self, name):
        return check_of(self._api.get(self.path(name)))

    def answer(self, name, state=("Ready", "Retry")):
        def given():
            return (check := self.check(name))["state"] in state and check

        return wait_for(f"an answer for {name}", given, timeout=20)

    def pods(self, name, **spec):
        """Those that its job would make, once it is admitted."""
        updates = {it["name"]: it["annotations"] for it in self.check(name)["podSetUpdates"]}
        return [
            manifest(
                "v1",
                "Pod",
                f"{name}-{each['name']}-{number}",
                {"namespace": "default", "annotations": updates.get(each["name"])},
                spec={**each["template"]["spec"], "nodeSelector": {"model": "h100"}, **spec},
            )
            for each in self._api.get(self.path(name))["spec"]["podSets"]
            for number in range(each["count"])
        ]

    def is_active(self, check, status="True"):
        return has_condition(self._api.get(path_of(check)), "Active", status)
