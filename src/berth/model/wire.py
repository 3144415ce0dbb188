"""Protocol buffers by field number, which spares the protobuf runtime and generated code."""

from collections import defaultdict
from collections.abc import Mapping

GRPC_OPTIONS = (("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0))
"""For a server on a Unix socket."""
MALFORMED = (IndexError, KeyError, ValueError)
"""What reading a bad message raises."""

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

Message = defaultdict[int, list[bytes]]
"""By field number, each occurrence's bytes."""
Field = int | str | bytes | list[str] | Mapping[str, str]
"""Bytes are a message, which is sent even if it is empty."""


def encode(message: Mapping[int, Field]) -> bytes:
    return b"".join(_encoded(number, value) for number, value in message.items())


def _encoded(number: int, value: Field) -> bytes:
    if isinstance(value, int):
        return _as_varint(number << 3 | _VARINT) + _as_varint(value) if value else b""
    if isinstance(value, bytes):
        return _as_varint(number << 3 | _BYTES) + _as_varint(len(value)) + value
    if isinstance(value, str):
        return _encoded(number, value.encode()) if value else b""
    if isinstance(value, list):
        return b"".join(_encoded(number, each.encode()) for each in value)
    return b"".join(_encoded(number, encode({1: key, 2: each})) for key, each in value.items())


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _as_varint(value >> 7)


def text(occurrences: list[bytes]) -> str:
    return occurrences[-1].decode() if occurrences else ""


def string_map(entries: list[bytes]) -> dict[str, str]:
    return {text(entry[1]): text(entry[2]) for entry in map(fields, entries)}


def fields(data: bytes) -> Message:
    message: Message = defaultdict(list)
    end = 0
    while end < len(data):
        tag, start = _varint(data, end)
        if tag & 7 == _VARINT:
            _, end = _varint(data, start)
        elif tag & 7 == _BYTES:
            size, start = _varint(data, start)
            end = start + size
        else:
            end = start + _FIXED_SIZES[tag & 7]
        message[tag >> 3].append(data[start:end])
    if end > len(data):
        raise ValueError("the message is cut short")
    return message


def numbers(occurrences: list[bytes]) -> list[int]:
    """Packed or not, a repeated number is one varint after another."""
    data, found, position = b"".join(occurrences), [], 0
    while position < len(data):
        number, position = _varint(data, position)
        found.append(number)
    return found


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for place, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, position + place + 1
    raise ValueError("a number is cut short, or longer than 64 bits")
