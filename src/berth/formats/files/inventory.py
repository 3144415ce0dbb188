"""The objects in the input: decoded, checked, and one for each kind, namespace and name."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from berth.formats import kueue, usage
from berth.formats.dialects import volcano
from berth.formats.documents import Document
from berth.formats.documents.sources import NOT_READ
from berth.formats.errors import InputError, place
from berth.formats.files.checks import skipped, spelling, wellformed
from berth.formats.files.checks.kinds import CLUSTER_WIDE, type_of
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import derived_uid
from berth.formats.kubernetes.pods.owners import Key, group_of
from berth.formats.kubernetes.schema import DEFAULT_NAMESPACE, Path
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.formats.topology import trees
from berth.formats.workloads.roles import BadWorkload
from berth.model.answers import Skipped
from berth.model.quantities import QuantityError

MAX_WARNINGS = 200
_VOLCANO_KEY = f'"{volcano.CONFIG_KEY}"'.encode()
_USAGE_KEY = f'"{usage.KEY}"'.encode()


@dataclass(slots=True)
class Entry:
    """As a context manager, it turns a fault found in its object into a located `InputError`."""

    key: Key
    object: schema.Object
    document: Document
    dumped: bool
    """Whether it came from an API server, rather than from a person."""
    previous: "Entry | None" = None
    """The dump's copy, which this one takes the place of."""

    def __str__(self) -> str:
        return f'{self.key.kind} "{self.key.name}"'

    def error(self, cause: str, path: Path = ("spec",)) -> InputError:
        return self.document.error(path, cause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, BadWorkload):
            raise self.document.error(error.path, f"{self} {error}") from None
        if isinstance(error, QuantityError):
            for entry in filter(None, (self, self.previous)):
                wellformed.check_quantities(entry.document, entry.object)
            raise self.document.error(("spec",), f"{self}: {error}") from None


class Inventory:
    """The input's objects by kind, and the warnings about them."""

    def __init__(
        self, documents: Iterable[Document], missing: Sequence[tuple[str, str]] = ()
    ) -> None:
        """`missing` are the reader's warnings, each with its file, once `documents` have ended."""
        self.entries: dict[Key, Entry] = {}
        self.warnings: list[str] = []
        self.config_maps: list[Document] = []
        """Those that may be YuniKorn's. No other is even decoded."""
        self.device_configs: list[Document] = []
        """Those that may be HAMi's."""
        self.volcano_configs: list[Document] = []
        self.usage_parts: list[Document] = []
        self.kueue_configs: list[Document] = []
        """Kueue's Configurations, and the ConfigMaps that may hold one."""
        self.faults: list[InputError] = []
        """The queue objects that their own system would refuse. Each is among the warnings too."""
        self.queue_files: list[Document] = []
        """YuniKorn's queues.yaml, where it stands without its ConfigMap."""
        self.skipped: list[tuple[Document, Skipped]] = []
        self.documents_in: Counter[str] = Counter()
        """By file."""
        self._count = 0
        self._generated: Counter[str] = Counter()
        self._checked: set[bytes] = set()
        for document in documents:
            self.documents_in[document.file] += 1
            self._add(document)
        for file, warning in missing:
            self.warn_at(file, warning)
        self.unread = [
            Skipped("", "", "", file, skipped.FILE_NOT_READ, warning, fails_strict=True)
            for file, warning in missing
            if warning.startswith(NOT_READ)
        ]

    @property
    def has_objects(self) -> bool:
        """Whether it has any that Berth reads, beside YuniKorn's."""
        return any((self.entries, self.kueue_configs, self.volcano_configs, self.device_configs))

    def overlaid(self, documents: Iterable[Document] = ()) -> "Inventory":
        """A copy, in which these take the places of any objects of their names."""
        other = copy.copy(self)
        for name, value in vars(self).items():
            setattr(other, name, copy.copy(value))
        for document in documents:
            other._add(document, wins=True)
        return other

    def refuse(self, entry: Entry, path: Path, cause: str) -> None:
        """For an object that stops only what depends on it."""
        self.faults.append(entry.document.error(path, f"{entry} is invalid: {cause}"))
        self.warn(entry.document, path, self.faults[-1].cause)

    def warn(self, document: Document, path: Path, message: str) -> None:
        # Finding a line parses the object again, so it is not done for a warning that is left out.
        self.warn_at(document.place(path) if self._count < MAX_WARNINGS else "", message)

    def warn_at(self, place: str, message: str) -> None:
        self._count += 1
        if self._count <= MAX_WARNINGS:
            self.warnings.append(f"{place}: {message}")
        else:
            self.warnings[MAX_WARNINGS:] = [
                f"{self._count - MAX_WARNINGS:,} more warnings are left out"
            ]

    def _add(self, document: Document, wins: bool = False) -> None:
        group, kind = group_of(document.api_version), document.kind
        type_ = type_of(group, kind)
        if type_ is None:
            if (group, kind) == ("", "ConfigMap") and _USAGE_KEY in bytes(document.json):
                self.usage_parts.append(document)
            elif (group, kind) == ("", "ConfigMap") and b'"yunikorn-' in bytes(document.json):
                self.config_maps.append(document)
            elif (group, kind) == ("", "ConfigMap") and b"device-config" in bytes(document.json):
                self.device_configs.append(document)
            elif (group, kind) == ("", "ConfigMap") and _VOLCANO_KEY in bytes(document.json):
                self.volcano_configs.append(document)
            elif _may_configure_kueue(group, document):
                self.kueue_configs.append(document)
            elif not kind and _is_queue_file(document):
                self.queue_files.append(document)
            elif not skipped.is_harmless(group, kind):
                self.skipped.append((document, skipped.unknown(document)))
            return
        try:
            value = document.decode(type_)
        except InputError as error:
            if not ((row := OBJECT_KINDS.get((group, kind))) and row.dispensable):
                raise
            self.faults.append(error)
            self.warn_at(place(error.file, error.line), f"this {kind} is left out: {error.cause}")
            return
        dumped = _is_dumped(value)
        if not dumped:
            self._check(document, value)
        elif isinstance(value, schema.LimitRange | schema.RuntimeClass):
            wellformed.check_quantities(document, value)
        value = replace(value, metadata=self._identified(document, value.metadata))
        key = Key(group, kind, value.metadata.namespace or "", value.metadata.name or "")
        entry = Entry(key, value, document, dumped)
        if wins and (held := self.entries.get(key)):
            entry.previous = held if held.dumped else held.previous
            self.entries[key] = entry
        else:
            self._keep(entry)

    def _keep(self, entry: Entry) -> None:
        """The later one wins, except that a manifest wins over a dump in either order."""
        held = self.entries.get(entry.key)
        if held and entry.dumped and not held.dumped:
            held.previous = entry
            return
        if held and not held.dumped and held.object != entry.object:
            message = f"{entry} takes the place of another of that name, in {held.document.file}"
            self.warn(entry.document, ("metadata", "name"), message)
        if held:
            entry.previous = held.previous or (held if held.dumped else None)
        self.entries[entry.key] = entry

    def _identified(self, document: Document, metadata: schema.Metadata) -> schema.Metadata:
        kind, name = document.kind, metadata.name
        if not name and metadata.generate_name:
            self._generated[metadata.generate_name] += 1
            name = f"{metadata.generate_name}{self._generated[metadata.generate_name]:05}"
        if not name:
            raise document.error(("metadata",), f"this {kind} has no metadata.name")
        namespace = "" if kind in CLUSTER_WIDE else metadata.namespace or DEFAULT_NAMESPACE
        uid = metadata.uid or derived_uid(kind, namespace, name)
        return replace(metadata, name=name, namespace=namespace, uid=uid)

    def _check(self, document: Document, value: schema.Object) -> None:
        """Objects that differ only in who and where they are get checked, and warned of, once."""
        written = document.decode(dict[str, Any])
        shape = written | {"metadata": list(written.get("metadata", ()))}
        if isinstance(value, schema.Pod) and value.spec.node_name:
            shape["spec"] = written["spec"] | {"nodeName": None}
        fingerprint = msgspec.json.encode(shape)
        if fingerprint not in self._checked:
            self._checked.add(fingerprint)
            wellformed.check(document, value)
            doubts = *wellformed.doubts(value), *trees.doubts(value)
            for path, doubt in (*spelling.slips(value, written), *doubts):
                self.warn(document, path, doubt)


def _is_dumped(value: schema.Object) -> bool:
    """A pod with a UID alone may still lack its defaults; every stored pod has a priority."""
    if value.metadata.resource_version:
        return True
    unadmitted = isinstance(value, schema.Pod) and value.spec.priority is None
    return bool(value.metadata.uid) and not unadmitted


def _may_configure_kueue(group: str, document: Document) -> bool:
    if (group, document.kind) == ("", "ConfigMap"):
        return kueue.CONFIGURATION[0].encode() in bytes(document.json)
    return (group, document.kind) == kueue.CONFIGURATION


def _is_queue_file(document: Document) -> bool:
    """Kafka's and Slurm's settings have partitions too."""
    partitions = document.decode(dict[str, Any]).get("partitions")
    return isinstance(partitions, list) and any(
        isinstance(it, dict) and "queues" in it for it in partitions
    )
