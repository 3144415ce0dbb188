"""The file of `--queues`: YuniKorn's queue file, or objects to apply over the input's."""

import os
from typing import NamedTuple

from berth.formats.documents import Document
from berth.formats.documents.reader import documents_in
from berth.formats.documents.sources import read_file
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.formats.files.checks.kinds import type_of
from berth.formats.files.inventory import Inventory
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import group_of
from berth.formats.workloads.roles import Workload
from berth.formats.yunikorn.nodes import MAX_BYTES
from berth.formats.yunikorn.reader import read_documents


class QueueChange(NamedTuple):
    """What the file holds."""

    yunikorn: Text | None
    """All of it, if it is for YuniKorn's reader."""
    objects: list[Document]


def read_change(path: str | os.PathLike[str]) -> QueueChange:
    """`-` is standard input."""
    text = read_file(path, MAX_BYTES)
    try:
        documents = list(documents_in(text))
    except InputError:
        if b"apiVersion" in text.data and b"partitions" not in text.data:
            raise
        return QueueChange(text, [])  # YuniKorn reads YAML otherwise, so it is the judge.
    if read_documents(documents):
        # Its chart's output has the scheduler's own Deployment too.
        return QueueChange(text, list(filter(_is_setting, documents)))
    return (
        QueueChange(None, documents) if Inventory(documents).has_objects else QueueChange(text, [])
    )


def _is_setting(document: Document) -> bool:
    shape = type_of(group_of(document.api_version), document.kind)
    return shape is not None and not issubclass(shape, Workload | schema.Pod)
