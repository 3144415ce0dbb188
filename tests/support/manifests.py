"""Short ways to write manifests and dumps, and to read them back as the model's pods."""

import copy

import msgspec

from berth.formats.files.manifests import load
from berth.formats.kubernetes import schema
from berth.formats.objects.pods import PodReader

GIB = 2**30


def container(name="main", *, requests=None, limits=None, **fields):
    resources = {"requests": requests, "limits": limits}
    return {"name": name, "image": "app", "resources": resources, **fields}


def sidecar(name, **fields):
    return container(name, restartPolicy="Always", **fields)


def template(labels=None, *, cpu="1", **spec):
    spec = {"containers": [container(requests={"cpu": cpu})], **spec}
    return {"metadata": {"labels": labels or {"app": "web"}}, "spec": spec}


def manifest(api_version, kind, name="web", metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    given = {key: value for key, value in fields.items() if value is not None}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **given}


def bare_pod(name="p", metadata=None, status=None, **spec):
    spec = {"containers": [container()], **spec}
    return manifest("v1", "Pod", name, metadata, spec=spec, status=status)


def workload(api_version, kind, name="web", metadata=None, status=None, **spec):
    return manifest(api_version, kind, name, metadata, spec=spec, status=status)


def dumped(written, owner=None):
    """The object as if a server had stored it. It gains no defaults."""
    stored = copy.deepcopy(written)
    metadata = stored["metadata"]
    metadata |= {"resourceVersion": "7", "uid": f"uid-{metadata['name']}"}
    if owner:
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {"name": owner["metadata"]["name"], "controller": True}
        metadata["ownerReferences"] = [reference]
    return stored


def pods_of(*objects):
    loaded = load(objects)
    return loaded.pods(loaded.nodes)


def pod_of(*objects):
    [pod] = pods_of(*objects)
    return pod


def read_stored(pod, reader=None):
    return (reader or PodReader()).read(msgspec.convert(pod, schema.Pod))


def marked_pod(name="p", labels=None, annotations=None, **fields):
    return bare_pod(name, {"labels": labels, "annotations": annotations}, **fields)


def loaded_from(*objects):
    """The input with its objects and warnings complete, and its pods."""
    loaded = load(objects)
    return loaded, loaded.pods(loaded.nodes)
