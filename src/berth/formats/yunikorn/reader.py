"""The ways in: a path, ConfigMaps, or the text alone. Each gives a QueueFile or an InputError."""

import hashlib
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from berth.formats.documents import Document
from berth.formats.documents.reader import documents_in
from berth.formats.documents.sources import read_file
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.formats.yunikorn import nodes
from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES, ConfigMap, identity, merge
from berth.formats.yunikorn.decoding import decode
from berth.formats.yunikorn.report import Report, Unloadable, quoted
from berth.formats.yunikorn.resolve import resolve
from berth.formats.yunikorn.settings import Settings, read_settings
from berth.formats.yunikorn.validation import validate
from berth.model.queues import DEFAULT_QUEUES, QueueConfig

_CHECKSUM = b"checksum: "
_NO_FILE = "the default queues apply: one for each namespace, open to all"


class QueueFile(NamedTuple):
    """A queue configuration that was read, with its settings and warnings."""

    config: QueueConfig
    warnings: tuple[str, ...] = ()
    """Each starts with its file and line."""
    settings: Settings = Settings()

    @property
    def present(self) -> bool:
        """Whether there was a file, and not just settings or an empty key."""
        return self.config is not DEFAULT_QUEUES


class Verdict(NamedTuple):
    """What YuniKorn's validator says. A valid file has no config if it would fail to load."""

    error: InputError | None = None
    warnings: tuple[str, ...] = ()
    config: QueueConfig | None = None

    @property
    def valid(self) -> bool:
        return self.error is None


def judge(read: Callable[[], QueueFile]) -> Verdict:
    try:
        file = read()
    except Unloadable as error:
        return Verdict(warnings=(f"{error} (the file is valid, but cannot be loaded)",))
    except InputError as error:
        return Verdict(error)
    return Verdict(None, file.warnings, file.config)


def read_text(text: str, file: str = "queues.yaml") -> QueueFile:
    report = Report(file)
    return _read(text, nodes.parse(text, report), report)


def read_config_maps(*config_maps: ConfigMap | None) -> QueueFile:
    """Give them in the order of CONFIG_MAP_NAMES, with None for one that does not exist."""
    entries = merge(filter(None, config_maps))
    warnings: list[str] = []
    settings = read_settings(entries, warnings)
    entry = entries.get(f"{settings.policy_group}.yaml")
    if entry is None:
        return QueueFile(DEFAULT_QUEUES, tuple(warnings), settings)
    text, report = entry.text(), entry.report()
    file = _read(text, nodes.parse(text, report), report)
    return QueueFile(file.config, (*warnings, *file.warnings), settings)


def read_documents(documents: Iterable[Document]) -> QueueFile | None:
    """YuniKorn's ConfigMaps among any others, if they are there. The last of each name wins."""
    found: dict[str, Document] = {}
    home = ""
    for document in documents:
        if document.kind != "ConfigMap":
            continue
        namespace, name = identity(document)
        if name in CONFIG_MAP_NAMES:
            if namespace and home and namespace != home:
                both = f"{quoted(home)} and {quoted(namespace)}"
                raise document.error((), f"YuniKorn's ConfigMaps are in both {both}; keep one set")
            found[name], home = document, namespace or home
    ordered = [ConfigMap.from_document(found[name]) for name in CONFIG_MAP_NAMES if name in found]
    return read_config_maps(*ordered) if ordered else None


def read_path(path: str | os.PathLike[str]) -> QueueFile:
    """A queue file, its ConfigMaps, or a ConfigMap's `data` alone. `-` is standard input."""
    return read_whole(read_file(path, nodes.MAX_BYTES))


def read_whole(text: Text) -> QueueFile:
    """`read_path`, for a file that has been read already."""
    report = Report(text.file)
    content = text.data.decode()
    root = nodes.parse(content, report)
    if not _is_wrapped(root, content):
        return _read(content, root, report)
    file = _unwrap(text)
    if file.present:
        return file
    missing = f"{text.file}: there is no {file.settings.policy_group}.yaml in it, so {_NO_FILE}"
    return file._replace(warnings=(*file.warnings, missing))


def _is_wrapped(root: nodes.Node | None, content: str) -> bool:
    if root is None or root.kind != "mapping":
        # Helm's output may open with an empty document.
        return root is not None and not root.text and "ConfigMap" in content
    keys = {key.text for key, _ in root.pairs()}
    if "partitions" in keys:
        return False
    return any(key in ("kind", "items", "data", "binaryData") or "." in key for key in keys)


def _unwrap(text: Text) -> QueueFile:
    documents = list(documents_in(text))
    if file := read_documents(documents):
        return file
    candidates = [each for each in documents if each.kind in ("ConfigMap", "")]
    if len(candidates) != 1:
        kinds = quoted(", ".join(sorted({each.kind for each in documents})))
        cause = f"expected a queue file or the ConfigMap {CONFIG_MAP_NAMES[1]}; the kinds here are"
        raise InputError(text.file, None, f"{cause} {kinds}")
    (document,) = candidates
    if not document.kind and not document.decode(dict[str, object]).keys() & {"data", "binaryData"}:
        return read_config_maps(ConfigMap.from_data(document))
    file = read_config_maps(ConfigMap.from_document(document))
    if name := identity(document)[1]:
        only = f"in a cluster only {' and '.join(CONFIG_MAP_NAMES)} are read, not {quoted(name)}"
        warning = f"{document.place(('metadata', 'name'))}: {only}"
        return file._replace(warnings=(warning, *file.warnings))
    return file


def _read(text: str, root: nodes.Node | None, report: Report) -> QueueFile:
    if not text:
        report.warn(None, f"this is empty, so {_NO_FILE}")
        return QueueFile(DEFAULT_QUEUES, tuple(report.warnings))
    file = decode(root, report)
    validate(file, report)
    config = replace(resolve(file, report), checksum=_checksum(text), source=text)
    return QueueFile(config, tuple(report.warnings))


def _checksum(text: str) -> str:
    """YuniKorn's, which leaves out a checksum that the file itself states."""
    data = text.encode(errors="replace")
    if _CHECKSUM in data:
        stated = (_CHECKSUM + data.split(_CHECKSUM)[1]).rstrip(b"\n")
        data = data.replace(stated[: len(_CHECKSUM) + 64], b"")
    return hashlib.sha256(data).hexdigest().upper()
