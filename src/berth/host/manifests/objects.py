"""The objects in `berth apply`'s input other than Pods and Jobs. Only a workload is refused."""

import re
from collections.abc import Sequence

from berth.formats.documents import Document
from berth.formats.files.inventory import Inventory
from berth.formats.kubernetes import schema
from berth.formats.workloads.batch import Job
from berth.formats.workloads.roles import Workload
from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES

_WHAT_RUNS = "only Pods and batch/v1 Jobs can"
_RUNS_SOMETHING = re.compile(rb'"(?:containers?|image)"\s*:')
"""By this, an object of an unknown kind is taken for a workload."""


class _ConfigMap(schema.Object, frozen=True):
    data: dict[str, object] | None = None
    binary_data: dict[str, object] | None = None


def inventory_of(
    documents: Sequence[Document], missing: Sequence[tuple[str, str]], has_queues: bool
) -> Inventory:
    """With a warning for each limit that is not applied. Raises `InputError`."""
    inventory = Inventory((each for each in documents if not _is_quota(each)), missing)
    for document, skipped in inventory.skipped:
        if skipped.fails_strict and _RUNS_SOMETHING.search(bytes(document.json)):
            cause = f"this {skipped.kind or 'object'} cannot run here; {_WHAT_RUNS}"
            raise document.error(("kind",), cause)
    for entry in inventory.entries.values():
        if isinstance(entry.object, Workload) and not isinstance(entry.object, Job):
            raise entry.document.error(("kind",), f"{entry} cannot run here; {_WHAT_RUNS}")
    instead = "only the queues.yaml in the daemon's folder is"
    instead += "" if has_queues else ", and there is none"
    for document in filter(_is_quota, documents):
        inventory.warn(document, (), f"this ResourceQuota is not applied: {instead}")
    for document in (*inventory.queue_files, *filter(_holds_queues, inventory.config_maps)):
        inventory.warn(document, (), f"this queue file is not applied: {instead}")
    return inventory


def _is_quota(document: Document) -> bool:
    return (document.api_version, document.kind) == ("v1", "ResourceQuota")


def _holds_queues(document: Document) -> bool:
    found = document.decode(_ConfigMap)
    keys = (*(found.data or ()), *(found.binary_data or ()))
    return found.metadata.name in CONFIG_MAP_NAMES and any(".yaml" in key for key in keys)
