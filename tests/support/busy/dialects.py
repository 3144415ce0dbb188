"""The same cluster, with its queue file put into another system's queue objects."""

import json

from tests.support.busy.pools import DEVICES, DRIVER, GPU

_QUOTA = "quota.scheduling.koordinator.sh/"


def translated(cluster, dialect):
    """Each pod names its team's queue, in place of the label `queue`."""
    make, field, key = DIALECTS[dialect]
    [file] = (each for each in cluster["items"] if "data" in each)
    [root] = json.loads(file["data"]["queues.yaml"])["partitions"][0]["queues"]
    items = [_volcano_config(dialect)] if make is _volcano else []
    for org in root["queues"]:
        items.append(make(org, None))
        items += (make(team, org["name"]) for team in org.get("queues", ()))
    for each in (each for each in cluster["items"] if each["kind"] != "ConfigMap"):
        if each["kind"] == "Pod":
            metadata, labels = dict(each["metadata"]), dict(each["metadata"]["labels"])
            leaf, metadata["labels"] = labels.pop("queue").rpartition(".")[2], labels
            metadata[field] = metadata[field] | ({} if leaf == "system" else {key: leaf})
            items.append(each | {"metadata": metadata})
        else:
            items.append(each)
    return cluster | {"items": items}


def _object(version, kind, name, spec, **metadata):
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def _bounds(queue, **names):
    """Its guarantee and its maximum."""
    stated = (queue.get("resources", {}).get(bound, {}) for bound in ("guaranteed", "max"))
    names |= {"vcore": "cpu"}
    return [{names.get(name, name): amount for name, amount in it.items()} for it in stated]


def _volcano_config(plugin):
    tiers = [{"plugins": [{"name": plugin, "enableHierarchy": plugin == "capacity"}]}]
    text = json.dumps({"actions": "enqueue, allocate, reclaim, preempt", "tiers": tiers})
    metadata, data = {"name": "volcano-scheduler-configmap"}, {"volcano-scheduler.conf": text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _volcano(queue, parent):
    least, most = _bounds(queue, **{DEVICES: f"deviceclass/{DRIVER}"})
    spec = {"deserved": least, "capability": most, "parent": parent or "root"}
    return _object("scheduling.volcano.sh/v1beta1", "Queue", queue["name"], spec)


def _kai(queue, parent):
    least, most = _bounds(queue, **{GPU: "gpu", DEVICES: "gpu"})
    resources = {
        name: {
            "quota": least[name] * unit if name in least else -1,
            "limit": most[name] * unit if name in most else -1,
            "overQuotaWeight": 1,
        }
        for name, unit in {"gpu": 1, "cpu": 1000, "memory": 1}.items()
    }
    spec = {"resources": resources, "parentQueue": parent}
    return _object("scheduling.run.ai/v2", "Queue", queue["name"], spec)


def _koordinator(queue, parent):
    spec = dict(zip(("min", "max"), _bounds(queue), strict=True))
    labels = {f"{_QUOTA}parent": parent} if parent else {f"{_QUOTA}is-parent": "true"}
    version = "scheduling.sigs.k8s.io/v1alpha1"
    return _object(version, "ElasticQuota", queue["name"], spec, namespace="quotas", labels=labels)


DIALECTS = {
    "capacity": (_volcano, "annotations", "scheduling.volcano.sh/queue-name"),
    "proportion": (_volcano, "annotations", "scheduling.volcano.sh/queue-name"),
    "kai": (_kai, "labels", "kai.scheduler/queue"),
    "koordinator": (_koordinator, "labels", f"{_QUOTA}name"),
}
"""What makes a queue, and where a pod names it."""
