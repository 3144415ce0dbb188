"""YuniKorn's two ConfigMaps, merged into one set of keys that each know where they were written."""

import base64
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec

from berth.formats.documents import Document
from berth.formats.documents.origins import YamlOrigin
from berth.formats.yunikorn.nodes import MAX_BYTES, TOO_LARGE
from berth.formats.yunikorn.report import Report

CONFIG_MAP_NAMES = ("yunikorn-defaults", "yunikorn-configs")
"""The second overrides the first, key by key."""

_OPENS_BLOCK = re.compile(rb":\s+(?:[&!]\S+\s+)*\|[-+0-9]*\s*(?:#.*)?$")


class _Metadata(msgspec.Struct):
    name: str | None = None
    namespace: str | None = None


class _Named(msgspec.Struct):
    metadata: _Metadata | None = None


class _Body(msgspec.Struct, rename="camel"):
    data: dict[str, str | None] | None = None
    binary_data: dict[str, str | None] | None = None


@dataclass(frozen=True)
class ConfigMap:
    """One of YuniKorn's ConfigMaps, and the document that it came from."""

    name: str
    """What messages call it, where it is in no file."""
    data: Mapping[str, str | None] = field(default_factory=dict)
    binary_data: Mapping[str, str | None] = field(default_factory=dict)
    """In base64, as the API server sends it."""
    document: Document | None = None
    bare: bool = False
    """The document is the `data` alone."""

    @classmethod
    def from_document(cls, document: Document) -> Self:
        body = document.decode(_Body)
        return cls(document.file, body.data or {}, body.binary_data or {}, document)

    @classmethod
    def from_data(cls, document: Document) -> Self:
        return cls(document.file, document.decode(dict[str, str | None]), {}, document, bare=True)

    def report(self, section: str, key: str) -> Report:
        if self.document is None:
            return Report(self.name, key)
        line = self.document.line((key,) if self.bare else (section, key))
        return Report(self.name, key, line, section == "data" and _opens_block(self.document, line))


def identity(document: Document) -> tuple[str, str]:
    """A ConfigMap's namespace and name, each empty if it is not given."""
    metadata = document.decode(_Named).metadata or _Metadata()
    return metadata.namespace or "", metadata.name or ""


def _opens_block(document: Document, line: int | None) -> bool:
    if line is None or not isinstance(document.origin, YamlOrigin):
        return False
    span = document.origin.span
    index = line - span.text.line(span.start)
    return bool(_OPENS_BLOCK.search(bytes(span.view()).split(b"\n", index + 1)[index]))


class Entry(NamedTuple):
    """One key. It is unpacked and located only if it is used."""

    config_map: ConfigMap
    section: str
    key: str
    value: str

    def report(self) -> Report:
        return self.config_map.report(self.section, self.key)

    def text(self) -> str:
        if self.section == "data":
            return self.value
        # YuniKorn takes a damaged archive for no file at all, which would lift every quota.
        try:
            with gzip.open(io.BytesIO(base64.b64decode(self.value))) as stream:
                content = stream.read(MAX_BYTES + 1)
        except (OSError, EOFError, ValueError, zlib.error):
            raise self.report().error(None, "this is not a gzip file in base64") from None
        if len(content) > MAX_BYTES:
            raise self.report().error(None, f"unpacked, {TOO_LARGE}")
        return content.decode(errors="replace")


def merge(config_maps: Iterable[ConfigMap]) -> dict[str, Entry]:
    """Later ConfigMaps win, and in each `binaryData` wins, its keys without their `.gz`."""
    entries = {}
    for each in config_maps:
        for key, value in each.data.items():
            entries[key] = Entry(each, "data", key, value or "")
        for key, value in each.binary_data.items():
            name = key[:-3] if key.lower().endswith(".gz") else key
            entries[name] = Entry(each, "binaryData", key, value or "")
    return entries
