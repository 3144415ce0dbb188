"""Kubelet's configuration file, its drop-ins and its flags, merged as kubelet merges them."""

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.formats.documents import Document, read
from berth.formats.documents.sources import read_file
from berth.formats.errors import InputError
from berth.formats.kubelet.kubelet import Configuration
from berth.model.go_text import BOOLEANS

_KIND = "KubeletConfiguration"
_LARGEST_FLAGS = 1 << 20
_DROP_IN = "*.conf"
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_FLAG = re.compile(
    r"--((?:cpu|memory|topology)-manager-policy|(?:cpu|topology)-manager-policy-options"
    r"|topology-manager-scope|feature-gates)(?:=|\s+)[\\\"']*([^\s\\\"']*)"
)


def read_configuration(paths: Iterable[Path]) -> Configuration:
    """Each path is a file or a folder of drop-ins, and the later wins. Raises `InputError`."""
    documents = [document for path in _files(paths) for document in _documents(path)]
    merged = reduce(_patched, [each.decode(dict[str, Any]) for each in documents], dict[str, Any]())
    try:
        return msgspec.convert(merged, Configuration)
    except msgspec.ValidationError as error:
        for document in reversed(documents):  # Only a file can say on which line.
            document.decode(Configuration)
        raise documents[-1].error((), str(error)) from None


def with_flags(config: Configuration, paths: Iterable[Path]) -> Configuration:
    """Each path is any text that holds kubelet's flags, such as a unit or an environment file.

    A flag beats the configuration, and replaces a whole map of options; only feature gates add up.
    Raises `InputError`.
    """
    fields: dict[str, Any] = {"feature_gates": dict(config.feature_gates or {})}
    for path in paths:
        text = read_file(path, _LARGEST_FLAGS).data.decode()
        for flag, value in _FLAG.findall(_COMMENT.sub("", text)):
            field = flag.replace("-", "_")
            if "$" in value:
                raise InputError(str(path), None, f"--{flag} is set from a variable, {value:.40}")
            if field == "feature_gates":
                gates = (each.partition("=") for each in value.split(",") if each)
                fields[field] |= {name: BOOLEANS.get(on, False) for name, _, on in gates}
            elif field.endswith("options"):  # One to a flag: kubelet does not split at commas.
                name, _, setting = value.partition("=")
                fields.setdefault(field, {}).update({name: setting} if name else {})
            else:
                fields[field] = value
    return replace(config, **{field: value or None for field, value in fields.items()})


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from sorted(path.rglob(_DROP_IN)) if path.is_dir() else [path]


def _documents(path: Path) -> list[Document]:
    if documents := [each for each in read([path]) if each.kind == _KIND]:
        return documents
    raise InputError(str(path), None, f"it holds no {_KIND}")


def _patched(target: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """A JSON merge patch."""
    merged = target | patch
    for key, value in patch.items():
        if value is None:
            del merged[key]
        elif isinstance(value, dict):
            merged[key] = _patched(old if isinstance(old := target.get(key), dict) else {}, value)
    return merged
