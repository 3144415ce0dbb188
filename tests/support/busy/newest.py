"""The same cluster in the terms of Kubernetes 1.37, so that the checker's rules still hold."""

import copy

from tests.support.busy.pools import GPU

FEATURE = "UserNamespacesHostNetworkSupport"


def on_newest_kubernetes(cluster):
    """GPU pods compare a taint's value and need a declared feature. Devices have a list where they
    had a number, and take a byte of their node's memory."""
    cluster = copy.deepcopy(cluster)
    for item in cluster["items"]:
        spec = item.get("spec", {})
        if item["kind"] == "Node":
            item["status"] |= {"nodeInfo": {"kubeletVersion": "v1.37.0"}}
            item["status"]["declaredFeatures"] = [FEATURE]
            spec["taints"] = [each | {"value": "950"} for each in spec["taints"]]
        elif item["kind"] == "Pod" and spec.get("tolerations"):
            spec["tolerations"] = [{"key": GPU, "operator": "Gt", "value": "900"}]
            spec |= {"hostNetwork": True, "hostUsers": False}
        elif item["kind"] == "ResourceSlice":
            for device in spec["devices"]:
                attributes = device["attributes"]
                attributes["numaNode"] = {"ints": [attributes["numaNode"]["int"]]}
                device["nodeAllocatableResources"] = {"memory": {"overhead": {"perPod": "1"}}}
    return cluster
