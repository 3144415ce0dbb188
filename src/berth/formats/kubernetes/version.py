"""Which version of Kubernetes some objects are from."""

import re
from collections.abc import Iterable

from berth.formats.kubernetes import schema
from berth.model.versions import KubernetesVersion

_MINOR = re.compile(r"v?1\.([0-9]{1,4})")


class ServerVersion(schema.Fields, frozen=True):
    """What an API server answers at `/version`."""

    git_version: str = ""
    emulation_minor: str = ""
    """A server may be told to behave as an older one."""

    @property
    def version(self) -> KubernetesVersion:
        emulated = self.emulation_minor and f"1.{self.emulation_minor}"
        return newest([emulated or self.git_version])


def kubelet_version(node: schema.NodeStatus | None) -> str:
    return (node and node.node_info and node.node_info.kubelet_version) or ""


def newest(versions: Iterable[str]) -> KubernetesVersion:
    """Of texts such as `v1.35.2-eks-3abbec1`. No kubelet is newer than its API server."""
    minors = [int(found[1]) for found in map(_MINOR.match, set(versions)) if found]
    return KubernetesVersion(max(minors)) if minors else KubernetesVersion()
