"""What a node's annotations mean in a set of files, which may hold only part of a cluster."""

from functools import cached_property

from msgspec.structs import replace

from berth.formats.files.inventory import Entry, Inventory
from berth.formats.kubelet.containers import MIRROR
from berth.formats.kubelet.oversights import oversights
from berth.formats.kubernetes import schema
from berth.model.cpus import Machine, Report, Unreadable
from berth.model.frozen import of_type
from berth.model.node import Node


class CoreInputs:
    """Completes and checks what the input's nodes say of their cores."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def completed(self, node: Node, entry: Entry) -> Node:
        """Annotations that cannot be used are an error in a manifest, and a warning in a dump."""
        if unreadable := of_type(Unreadable, node.details):
            path = ("metadata", "annotations", unreadable.annotation)
            if not entry.dumped:
                raise entry.document.error(path, f"{entry}: {unreadable}")
            warning = f"{entry} is scheduled by quantity: {unreadable}"
            self._inventory.warn(entry.document, path, warning)
        else:
            annotations = entry.object.metadata.annotations or {}
            for name, cause in oversights(annotations, of_type(Machine, node.details)):
                path = ("metadata", "annotations", name)
                self._inventory.warn(entry.document, path, f"{entry}: {cause}")
        if (report := of_type(Report, node.details)) is None:
            return node
        # Only the CPU manager drops a departed pod's entry promptly, so only its word counts.
        strays = [uid for uid, held in report.pods.items() if held.cpus and uid not in self._uids]
        whole = replace(report, strays=tuple(strays))
        return replace(node, details=tuple(whole if d is report else d for d in node.details))

    @cached_property
    def _uids(self) -> set[str | None]:
        """Of all pods in the input, the finished and the replaced too."""
        entries = self._inventory.entries.values()
        objects = [each.object for entry in entries for each in (entry, entry.previous) if each]
        pods = [each.metadata for each in objects if isinstance(each, schema.Pod)]
        return {(pod.annotations or {}).get(MIRROR) or pod.uid for pod in pods}
