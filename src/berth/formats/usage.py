"""Usage history in ConfigMaps: one for the last two days, and one for each month of the year."""

import base64
import binascii
import gzip
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from berth.model.usage import DAY, HOUR, IDLE, Amounts, History, Span, UsageKey

LABEL = "berth/usage"
"""Its value is the name that all the ConfigMaps of one history begin with."""
KEY = "usage.json.gz"
VERSION = 1
OTHERS = "(others)"
MOST_BYTES = 900_000
"""Packed. The API server takes 1 MiB."""
_MOST_UNPACKED = 64 << 20

_Time = Annotated[float, msgspec.Meta(ge=0, le=2.5e11)]
_Amount = Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)]


class _Row(msgspec.Struct, array_like=True):
    queue: str
    user: str
    model: str
    use: list[tuple[_Time, _Amount, _Amount, _Amount, _Amount]]
    """The start of an hour or a day, and then `Amounts`."""


class Part(msgspec.Struct, rename="camel"):
    """One ConfigMap's content."""

    version: int
    as_of: _Time = 0
    """Only in the latest, which has all use from `since` until then, by the hour."""
    since: _Time = 0
    rows: list[_Row] = []
    pods_version: str = ""
    """Only in the latest: the resource version of the pods at `as_of`."""


class _Versioned(msgspec.Struct):
    version: int


def names(base: str) -> list[str]:
    """The latest first."""
    return [base, *(f"{base}-{month:02}" for month in range(1, 13))]


def latest_part(history: History, pods_version: str = "") -> Part:
    since = history.hourly_from
    rows = _rows(it for it in history.spans() if it.start >= since)
    return Part(VERSION, history.as_of, since, rows, pods_version)


def month_parts(history: History) -> dict[int, Part]:
    """The days before the latest part, by their month's number."""
    months: dict[int, list[Span]] = {}
    for span in (each for each in history.spans() if each.start < history.hourly_from):
        months.setdefault(datetime.fromtimestamp(span.start, UTC).month, []).append(span)
    return {month: Part(VERSION, rows=_rows(spans)) for month, spans in months.items()}


def config_map(base: str, name: str, part: Part) -> dict[str, object]:
    """While it is too large, the smaller half of its rows lose their user, or their queue."""
    while len(packed := gzip.compress(msgspec.json.encode(part), 6, mtime=0)) > MOST_BYTES:
        part = msgspec.structs.replace(part, rows=_halved(part.rows))
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {LABEL: base}},
        "binaryData": {KEY: base64.b64encode(packed).decode()},
    }


def read_part(binary_data: Mapping[str, str | None] | None) -> Part:
    """Raises ValueError."""
    try:
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
        packed = base64.b64decode((binary_data or {}).get(KEY) or "")
        text = unpacker.decompress(packed, _MOST_UNPACKED)
        if not unpacker.eof:
            raise ValueError(f"{KEY} is missing, cut short, or over {_MOST_UNPACKED >> 20} MiB")
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise ValueError(f"{KEY} has version {version}, from a newer Berth")
        return msgspec.json.decode(text, type=Part)
    except (binascii.Error, zlib.error, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{KEY} is damaged: {error}") from None


def spans_of(parts: Iterable[Part]) -> Iterator[Span]:
    """Of one history. A month is written first, so it may have days that the latest still has."""
    parts = list(parts)
    latest = max(parts, key=lambda part: part.as_of, default=None)
    for part in parts:
        for row in part.rows:
            key = UsageKey(row.queue, row.user, row.model)
            for start, *amounts in row.use:
                if part.as_of:
                    end = part.as_of if start < part.as_of < start + HOUR else start + HOUR
                    yield Span(key, start, end, Amounts(*amounts))
                elif not (latest and latest.as_of) or start < latest.since:
                    yield Span(key, start, start + DAY, Amounts(*amounts))


def history_of(histories: Iterable[list[Part]]) -> History | None:
    """Several schedulers' are added up."""
    histories = list(histories)
    if not (as_of := max((part.as_of for parts in histories for part in parts), default=0)):
        return None
    return History((span for parts in histories for span in spans_of(parts)), as_of)


def _rows(spans: Iterable[Span]) -> list[_Row]:
    rows: dict[UsageKey, _Row] = {}
    for key, start, _, (gpus, cpus, gib, lost) in spans:
        row = rows.get(key) or rows.setdefault(key, _Row(*key, []))
        row.use.append((start, round(gpus, 2), round(cpus, 2), round(gib, 2), round(lost, 2)))
    return list(rows.values())


def _halved(rows: list[_Row]) -> list[_Row]:
    rows = sorted(rows, key=lambda row: [-sum(each[at] for each in row.use) for at in (1, 2)])
    kept, rest = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    queues = Counter(row.queue for row in rest)
    merged: dict[tuple[UsageKey, float], Amounts] = {}
    for row in rest:
        queue = (
            row.queue
            if len(queues) <= len(rest) // 2
            else f"{row.queue.partition('.')[0]}.{OTHERS}"
        )
        key = UsageKey(queue, OTHERS) if row.queue else IDLE
        for start, *amounts in row.use:
            merged[key, start] = Amounts(*amounts).plus(merged.get((key, start), Amounts()))
    return kept + _rows(Span(key, start, start, it) for (key, start), it in merged.items())
