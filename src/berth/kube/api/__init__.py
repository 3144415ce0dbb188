"""A small client for the Kubernetes API: credentials, requests, and list-and-watch.

The general clients spend several times more CPU on a request than the scheduler has for a pod.

    async with Client(find_access(kubeconfig, context)) as client:
        pods = Reflector(client, PODS, Pod, on_update=..., on_delete=...)
        tasks.create_task(pods.run())
        await pods.synced.wait()
        await client.write("POST", PODS.path(namespace, name, "binding"), binding)
"""

from berth.kube.api.client import DRY_RUN, MERGE_PATCH, PROTOBUF, STRATEGIC_PATCH, Client, timestamp
from berth.kube.api.errors import ApiError, ClusterError, ConfigError
from berth.kube.api.kubeconfig import Access, find_access
from berth.kube.api.reflector import Pace, Ref, Reflector
from berth.kube.api.resources import EVENTS, LEASES, NAMESPACES, NODES, PODS, Resource

__all__ = [
    "DRY_RUN",
    "EVENTS",
    "LEASES",
    "MERGE_PATCH",
    "NAMESPACES",
    "NODES",
    "PODS",
    "PROTOBUF",
    "STRATEGIC_PATCH",
    "Access",
    "ApiError",
    "Client",
    "ClusterError",
    "ConfigError",
    "Pace",
    "Ref",
    "Reflector",
    "Resource",
    "find_access",
    "timestamp",
]
