"""The queue file, other systems' configurations and the usage history, in a plan's input."""

from pathlib import Path
from typing import TYPE_CHECKING

from berth.formats import usage
from berth.formats.dialects import volcano
from berth.formats.documents import Document
from berth.formats.files.inventory import Inventory
from berth.formats.kubernetes import schema
from berth.model.dialects import VolcanoSettings
from berth.model.usage import History
from berth.model.vendors import VENDORS, Vendor

if TYPE_CHECKING:
    from berth.formats.yunikorn.reader import QueueFile


def queue_file(inventory: Inventory) -> "QueueFile | None":
    """A plain file takes the place of a ConfigMap's, and keeps that one's settings."""
    if not inventory.config_maps and not inventory.queue_files:
        return None
    from berth.formats.yunikorn.reader import read_documents

    stored = read_documents(inventory.config_maps)
    if not inventory.queue_files:
        return stored
    first, *others = inventory.queue_files
    for other in others:
        if bytes(other.json) != bytes(first.json):
            cause = f"this queue file differs from {first.file}; choose one with --queues"
            raise other.error((), cause)
    plain = _plain(first, is_alone=inventory.documents_in[first.file] == 1)
    if stored and stored.present:
        note = f"{first.place()}: this queue file takes the place of the ConfigMap's"
        plain = plain._replace(warnings=(note, *plain.warnings))
    return plain._replace(settings=stored.settings) if stored else plain


def _plain(document: Document, is_alone: bool) -> "QueueFile":
    """YuniKorn reads YAML otherwise than kubectl does, so the file's own text is best."""
    from berth.formats.yunikorn.reader import read_path, read_text

    if is_alone and Path(document.file).is_file():
        return read_path(document.file)
    return read_text(bytes(document.json).decode(), document.place())


def volcano_settings(inventory: Inventory) -> list[VolcanoSettings]:
    """The last in the input, if there is any."""
    found = [(it, it.decode(schema.ConfigMap).data or {}) for it in inventory.volcano_configs]
    found = [(document, data) for document, data in found if volcano.CONFIG_KEY in data]
    if not found:
        return []
    document, data = found[-1]
    if (settings := volcano.settings(data[volcano.CONFIG_KEY] or "")).fault:
        inventory.warn(document, ("data",), f"Volcano's queues take no work: {settings.fault}")
    return [settings]


def usage_history(inventory: Inventory) -> History | None:
    """Of a ConfigMap that is given twice, the last counts."""
    histories: dict[tuple[str | None, str], dict[str | None, usage.Part]] = {}
    for document in inventory.usage_parts:
        stored = document.decode(schema.ConfigMap)
        if base := (stored.metadata.labels or {}).get(usage.LABEL):
            if histories and (stored.metadata.namespace, base) not in histories:
                cause = "this is another scheduler's usage history; the two are added up"
                inventory.warn(document, ("metadata",), cause)
            parts = histories.setdefault((stored.metadata.namespace, base), {})
            try:
                parts[stored.metadata.name] = usage.read_part(stored.binary_data)
            except ValueError as error:
                inventory.warn(document, ("binaryData",), f"this usage is left out: {error}")
    return usage.history_of(list(parts.values()) for parts in histories.values())


def vendors(inventory: Inventory) -> tuple[Vendor, ...]:
    if not inventory.device_configs:
        return VENDORS
    from berth.formats.hami import config

    found = list(filter(config.is_device_config, inventory.device_configs))
    for other in found[:-1]:
        inventory.warn(other, ("data",), f"this {config.KEY} is overridden by a later one")
    return config.from_document(found[-1]) if found else VENDORS
