"""Made-up objects for Kueue, as plain mappings. Quotas are of GPUs alone."""

import copy
import re

from tests.support.manifests import container, dumped, manifest
from tests.support.objects import node

VERSION, K, GPU = "kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/", "nvidia.com/gpu"
_RAISE = r'the (\w+) of (\S+) in the flavor "(\S+)" of (\w+) "(\S+)" from \S+ to (\w+)'


def gpu_node(name, gpus=8, model="h100", **spec):
    return node(name, cpu="64", resources={GPU: str(gpus)}, labels={"model": model}, **spec)


def flavor(name, **spec):
    return manifest(VERSION, "ResourceFlavor", name, spec={"nodeLabels": {"model": name}, **spec})


def groups(**quotas):
    """By flavor: the nominal quota, or all the fields of one."""
    fields = {k: v if isinstance(v, dict) else {"nominalQuota": v} for k, v in quotas.items()}
    flavors = [{"name": k, "resources": [{"name": GPU, **v}]} for k, v in fields.items()]
    return [{"coveredResources": [GPU], "flavors": flavors}]


def cluster_queue(name, quotas, **spec):
    spec = {"namespaceSelector": {}, "resourceGroups": groups(**quotas), **spec}
    return manifest(VERSION, "ClusterQueue", name, spec=spec)


def local_queue(name, behind=None, **spec):
    return manifest(VERSION, "LocalQueue", name, spec={"clusterQueue": behind or name, **spec})


def queue(name="main", quotas=8, **spec):
    """A ClusterQueue, and a LocalQueue of the same name. A number is so many H100s."""
    quotas = {"h100": quotas} if isinstance(quotas, int) else quotas
    return [cluster_queue(name, quotas, **spec), local_queue(name)]


def configuration(version="v1beta2", **settings):
    return {"apiVersion": f"config.{K}{version}", "kind": "Configuration", **settings}


def gpu_template(gpus=1, metadata=None, **spec):
    return {"metadata": metadata, "spec": {"containers": [container(limits={GPU: gpus})], **spec}}


def queued(name="main", priority=None, **annotations):
    """The metadata of something for that LocalQueue. Underscores in a keyword stand for dashes."""
    labels = {K + "queue-name": name, **({K + "priority-class": priority} if priority else {})}
    marks = {K + key.replace("_", "-"): value for key, value in annotations.items()}
    return {"labels": labels, "annotations": marks}


def job(name, gpus=1, pods=1, into="main", priority=None, metadata=None, **spec):
    fields = {"suspend": True, "parallelism": pods, "template": gpu_template(gpus, **spec)}
    metadata = queued(into, priority) if metadata is None else metadata
    return manifest("batch/v1", "Job", name, metadata, spec=fields)


def workload(name, gpus=1, pods=1, into="main", status=None, **spec):
    pod_sets = [{"name": "main", "count": pods, "template": gpu_template(gpus)}]
    spec = {"queueName": into, "podSets": pod_sets, **spec}
    return manifest(VERSION, "Workload", name, spec=spec, status=status)


def admitted(gpus=1, pods=1, into="main", model="h100", conditions=("QuotaReserved", "Admitted")):
    """A Workload's status."""
    given = {"name": "main", "count": pods, "flavors": {GPU: model}}
    given["resourceUsage"] = {GPU: gpus * pods}
    return {
        "admission": {"clusterQueue": into, "podSetAssignments": [given]},
        "conditions": [{"type": each, "status": "True"} for each in conditions],
    }


def running(name, on, gpus=1, pods=1, into="main", model="h100", **spec):
    """The dump of an admitted Job: itself, its Workload, and its pods on one node."""
    owner = dumped(job(name, gpus, pods, into, nodeSelector={"model": model}))
    owner["spec"]["suspend"] = False
    own = workload(f"job-{name}", gpus, pods, into, admitted(gpus, pods, into, model), **spec)
    bound = {**owner["spec"]["template"]["spec"], "nodeName": on, "priority": 0}
    members = (manifest("v1", "Pod", f"{name}-{n}", spec=bound) for n in range(pods))
    return [owner, *(dumped(each, owner) for each in (own, *members))]


def with_fix(objects, fix):
    """The objects as a user would change them, on reading that fix."""
    objects, raises = copy.deepcopy(objects), re.findall(_RAISE, fix)
    assert raises, fix
    for field, resource, flavor_name, kind, name, amount in raises:
        [owner] = [it for it in objects if it["kind"] == kind and it["metadata"]["name"] == name]
        flavors = (each for group in owner["spec"]["resourceGroups"] for each in group["flavors"])
        [quotas] = [each["resources"] for each in flavors if each["name"] == flavor_name]
        [quota] = [each for each in quotas if each["name"] == resource]
        quota[field] = amount
    return objects
