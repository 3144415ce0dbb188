"""HAMi's `device-config.yaml`, which renames resources and changes defaults, as vendor rows."""

from collections import Counter
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from berth.formats.documents import Document
from berth.formats.documents.reader import only_document
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.formats.kubernetes import schema
from berth.model import vendors
from berth.model.vendors import Slicing, Vendor

KEY = "device-config.yaml"
DEFAULT_CONFIG_MAP = "kube-system/hami-scheduler-device"

_Amount = Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None
_Word = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,39}\Z")]


class _Section(schema.Fields, frozen=True):
    resource_count_name: str | None = None
    resource_memory_name: str | None = None
    resource_memory_percentage_name: str | None = None
    resource_core_name: str | None = None
    resource_priority_name: str | None = None
    memory_factor: _Amount = None
    default_memory: _Amount = None
    default_cores: _Amount = None
    default_count: _Amount = msgspec.field(default=None, name="defaultGPUNum")
    runtime_class_name: str | None = None
    gpu_core_policy: str | None = None
    overwrite_env: bool | None = None


class _Template(schema.Fields, frozen=True):
    name: str
    memory: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]


class _Chip(_Section, frozen=True, kw_only=True):
    common_word: _Word
    memory_allocatable: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    resource_name: str | None = None
    memory_capacity: _Amount = None
    templates: tuple[_Template, ...] | None = None
    super_pod: bool | None = None


class _Chips(schema.Fields, frozen=True):
    hami_vnpu_core: bool | None = None
    configs: tuple[_Chip, ...] | None = None


class _File(schema.Fields, frozen=True):
    nvidia: _Section | None = None
    cambricon: _Section | None = None
    hygon: _Section | None = None
    amd: _Section | None = None
    biren: _Section | None = None
    vnpus: _Chips | tuple[_Chip, ...] | None = None
    """A bare list before HAMi 2.9."""


def is_device_config(document: Document) -> bool:
    """The ConfigMap's name depends on the Helm release, so it is known by its key."""
    data = document.decode(dict[str, Any]).get("data")
    return isinstance(data, dict) and KEY in data


def from_document(document: Document) -> tuple[Vendor, ...]:
    text = (document.decode(schema.ConfigMap).data or {})[KEY] or ""
    try:
        return read_vendors(text, KEY)
    except InputError as error:
        where = f"{KEY}, line {error.line}" if error.line else KEY
        raise document.error(("data", KEY), f"{where}: {error.cause}") from None


def read_vendors(text: str, file: str) -> tuple[Vendor, ...]:
    """A vendor or a setting that the file leaves out keeps its default."""
    document = only_document(Text(file, bytearray(text.encode())))
    written = document.decode(_File) if document else _File()
    rows = (
        _configured(vendors.NVIDIA, written.nvidia, ("NVIDIA_VISIBLE_DEVICES", "none")),
        _configured(vendors.CAMBRICON, written.cambricon),
        _configured(vendors.HYGON, written.hygon),
        _configured(vendors.AMD, written.amd),
        _configured(vendors.BIREN, written.biren),
        *_ascend(written.vnpus),
    )
    names = Counter(name for row in rows for name in (row.word, *row.resources))
    if twice := next((name for name, count in names.items() if count > 1), None):
        raise InputError(file, None, f'"{twice}" names two different things')
    if bare := next((name for row in rows for name in row.resources if "/" not in name), None):
        raise InputError(file, None, f'"{bare}" is not a resource name such as example.com/gpu')
    return rows


def _configured(
    row: Vendor, section: _Section | None, hiding: tuple[str, str] | None = None
) -> Vendor:
    if section is None:
        return row
    changes = {
        "count": section.resource_count_name,
        "memory": section.resource_memory_name,
        "percentage": section.resource_memory_percentage_name,
        "cores": section.resource_core_name,
        "priority": section.resource_priority_name,
        "memory_unit": section.memory_factor,
        "default_memory": section.default_memory,
        "default_cores": section.default_cores,
        "runtime_class": section.runtime_class_name,
        "core_policy": section.gpu_core_policy != "default" and section.gpu_core_policy,
        "hiding": section.overwrite_env and hiding,
    }
    if section.default_count is not None:
        row = replace(row, default_count=section.default_count)
    return replace(row, **{field: value for field, value in changes.items() if value})


def _ascend(written: _Chips | tuple[_Chip, ...] | None) -> list[Vendor]:
    chips = written if isinstance(written, _Chips) else _Chips(configs=written)
    soft = bool(chips.hami_vnpu_core)
    if chips.configs is None:
        sliced = [(row, row.slicing) for row in vendors.VENDORS if row.slicing]
        return [replace(row, slicing=replace(slicing, soft=soft)) for row, slicing in sliced]
    rows = []
    for chip in chips.configs:
        templates = tuple(sorted((each.memory, each.name) for each in chip.templates or ()))
        whole = chip.memory_allocatable
        slicing = Slicing(templates, whole, chip.memory_capacity or whole, soft)
        row = vendors.ascend(chip.common_word, slicing, paired=bool(chip.super_pod))
        row = replace(row, count=chip.resource_name or row.count)
        rows.append(_configured(row, chip, ("ASCEND_VISIBLE_DEVICES", "")))
    return rows
