"""Schedulers that run under the chart's service account, and the objects that queues need."""

import json
import subprocess
from functools import cache
from pathlib import Path

import yaml

from tests.support.binaries import binary
from tests.support.control_plane import path_of
from tests.support.objects import namespace, pod
from tests.support.processes import wait_for
from tests.support.scheduler import condition_of, nodes_of_pods

HOME = "yunikorn"
ACCOUNT = f"system:serviceaccount:{HOME}:berth"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases/berth"
YUNIKORN = "yunikorn.apache.org/"
NO_AUTOSCALER = "scheduler.autoscaler=false"
"""The chart's default, which an `Installation` otherwise widens."""
_RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


@cache
def rendered(*settings):
    chart = Path(__file__).parents[2] / "charts/berth"
    command = [binary("helm"), "template", "berth", chart, "-n", HOME]
    text = subprocess.check_output([*command, *(f"--set-json={each}" for each in settings)])
    return [document for document in yaml.safe_load_all(text) if document]


def from_chart(kind, *settings):
    return next(document for document in rendered(*settings) if document["kind"] == kind)


class Installation:
    def __init__(self, cluster, start, *settings):
        self._cluster, self._start = cluster, start
        cluster.api.create(namespace(HOME))
        documents = rendered("scheduler.autoscaler=true", *settings)
        cluster.api.create_all(each for each in documents if each["kind"] in _RIGHTS)
        for verb, resource, group, name in (
            ("list", "poddisruptionbudgets", "policy", ""),
            ("list", "configmaps", "", "yunikorn-configs"),
            ("get", "leases", "coordination.k8s.io", "berth"),
        ):
            asked = ACCOUNT, verb, resource, group
            wait_for(resource, lambda a=asked, n=name: cluster.allows(*a, namespace=HOME, name=n))
        self._user = {"token": cluster.account_token(HOME, "berth")}

    def start(self, *flags, proxy=None):
        where = {"server": proxy.url} if proxy else {}
        kubeconfig = self._cluster.write_kubeconfig(self._user, **where)
        return self._start(f"--lease-namespace={HOME}", *flags, kubeconfig=kubeconfig)

    def crash(self, scheduler):
        """As `kill -9`, without the wait for its Lease to expire."""
        scheduler.stop()
        self._cluster.api.delete(LEASE)


def queue_file(*queues, **partition):
    root = {"name": "root", "submitacl": "*", "queues": list(queues)}
    text = json.dumps({"partitions": [{"name": "default", "queues": [root], **partition}]})
    metadata = {"name": "yunikorn-configs", "namespace": HOME}
    data = {"queues.yaml": text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def queue(name, *, most=None, guaranteed=None, **fields):
    """`most` and `guaranteed` are CPUs."""
    bounds = {"max": most, "guaranteed": guaranteed}
    resources = {key: {"vcore": str(cpus)} for key, cpus in bounds.items() if cpus}
    return {"name": name, "resources": resources, **fields}


def annotated(document, annotations):
    document["metadata"].setdefault("annotations", {}).update(annotations)
    return document


def queued(name, path, application=None, cpu="1", **fields):
    labels = {"queue": path, "applicationId": application or name}
    return pod(name, cpu=cpu, labels=labels, **fields)


def task_member(name, role, roles, parameters="", path="root.a", **group):
    """A pod of one CPU in the application `job`. `roles` has each task group's size."""
    size = {"cpu": "1", "memory": "64Mi"}
    groups = [{"name": n, "minMember": m, "minResource": size, **group} for n, m in roles.items()]
    annotations = {
        YUNIKORN + "task-group-name": role,
        YUNIKORN + "task-groups": json.dumps(groups),
        YUNIKORN + "schedulingPolicyParameters": parameters,
    }
    return annotated(queued(name, path, "job"), annotations)


def replica_set(name, template, replicas):
    metadata = template["metadata"]
    marks = {"labels": {**metadata["labels"], "set": name}}
    marks["annotations"] = metadata.get("annotations", {})
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"set": name}},
        "template": {"metadata": marks, "spec": template["spec"]},
    }
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}


def set_status(cluster, document, **status):
    cluster.api.patch(f"{path_of(document)}/status", {"status": status})


def bound(cluster):
    return {name for name, node in nodes_of_pods(cluster).items() if node}


def wait_for_bound(cluster, *names):
    wait_for(f"just {names} to be bound", lambda: bound(cluster) == set(names))


def wait_for_reason(cluster, document, reason):
    def written():
        stored = cluster.api.get(path_of(document))
        return stored if condition_of(stored).get("reason") == reason else None

    return wait_for(f"{document['metadata']['name']} to say {reason}", written)


def terminating(cluster):
    metadata = (each["metadata"] for each in cluster.api.items("/api/v1/pods"))
    return {each["name"] for each in metadata if "deletionTimestamp" in each}
