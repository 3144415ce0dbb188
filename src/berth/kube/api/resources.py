"""Where a kind lives in the API.

Every user may ask a cluster which kinds it has, whereas a list would be refused first.
"""

from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from berth.kube.api.client import Client
from berth.kube.api.errors import ApiError


class Resource(NamedTuple):
    """A kind at one API version, and the paths of its objects."""

    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """The collection, or with `name` one object in it."""
        path = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        if namespace:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return f"{path}/{subresource}" if subresource else path


NODES = Resource("v1", "Node", "nodes")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
PODS = Resource("v1", "Pod", "pods")
EVENTS = Resource("events.k8s.io/v1", "Event", "events")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    versions: list[_Version]
    """The preferred one comes first."""


class _Entry(msgspec.Struct):
    name: str
    kind: str


class _Entries(msgspec.Struct):
    resources: list[_Entry] | None


async def discover(client: Client, group: str) -> dict[str, Resource]:
    """The group's kinds, each at the best version that has it. The core group is ""."""
    roots = {"v1": "/api/v1"}
    if group:
        try:
            versions = (await client.get(f"/apis/{group}", _Group)).versions
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return {}
        roots = {each.group_version: f"/apis/{each.group_version}" for each in versions}
    kinds: dict[str, Resource] = {}
    for version, root in roots.items():
        for entry in (await client.get(root, _Entries)).resources or ():
            if "/" not in entry.name:  # Subresources repeat their parent's kind.
                kinds.setdefault(entry.kind, Resource(version, entry.kind, entry.name))
    return kinds
