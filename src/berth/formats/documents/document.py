"""One Kubernetes object, still undecoded, that can say where each of its fields was written."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from berth.formats.documents import scalars
from berth.formats.documents.origins import FieldPath, Origin
from berth.formats.errors import InputError, place

T = TypeVar("T")

_like_kubectl = msgspec.json.Decoder(float_hook=scalars.resolve)

_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)

_COMPLAINT = re.compile(r"(?P<problem>.*?)(?: - at (?:`key` in )?`\$(?P<path>.*)`)?", re.DOTALL)
_STEP = re.compile(r"\[(?P<index>\d+)\]|(?P<hidden>\[\.\.\.\])|\.(?P<field>[^.\[]+)")
_WRONG_TYPE = re.compile(r"Expected `(?P<expected>[^`]+)`, got `(?P<got>\w+)`")
_MISSING = re.compile(r"Object missing required field `(?P<field>.+)`")

_NOUNS = {
    "array": "a list",
    "bool": "true or false",
    "float": "a number",
    "int": "a whole number",
    "null": "nothing",
    "object": "a mapping",
    "str": "a string",
}
_FOUND = _NOUNS | {"bool": "a boolean", "float": "a decimal number", "int": "a number"}
_LONGEST_QUOTE = 40


class Document(msgspec.Struct, eq=False):
    """One object as JSON, with its origin.

    `api_version` and `kind` are empty where it has none, as in a Helm values file.
    """

    api_version: str
    kind: str
    json: bytes | msgspec.Raw
    origin: Origin

    @property
    def file(self) -> str:
        return self.origin.file

    def decode(self, type_: type[T]) -> T:
        """Decode into a msgspec type, or raise an InputError about the field that does not fit."""
        decoder = _decoder(type_)
        json = self.json
        try:
            try:
                return cast(T, decoder.decode(json))
            except msgspec.ValidationError:
                # kubectl sends `2.0` as `2`. Few files need that, so it is only the second try.
                json = msgspec.json.encode(_like_kubectl.decode(json))
                return cast(T, decoder.decode(json))
        except msgspec.ValidationError as error:
            path, problem = _trace(str(error), json, decoder)
        except msgspec.DecodeError as error:
            raise self.error((), f"invalid JSON: {error}") from None
        line, unquoted = self.origin.find(path)
        raise InputError(self.file, line, _describe(path, problem, unquoted))

    def line(self, path: FieldPath = ()) -> int | None:
        """The line of the deepest part of the path that exists. It parses the object again."""
        return self.origin.find(path).line

    def place(self, path: FieldPath = ()) -> str:
        return place(self.file, self.line(path))

    def error(self, path: FieldPath, cause: str) -> InputError:
        return self.origin.error(path, cause)


def _trace(
    complaint: str, json: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Any]
) -> tuple[FieldPath, str]:
    """Split a complaint into the path that it is about and the problem there.

    Turns msgspec's complaint about a type into one about a field, in a manifest's own words.
    """
    parts = _COMPLAINT.fullmatch(complaint)
    assert parts is not None
    path: list[str | int] = []
    try:
        value = root = msgspec.json.decode(json)
        for step in _STEP.finditer(parts["path"] or ""):
            if step["hidden"]:
                key: str | int = _guilty_key(root, value, complaint, decoder)
            else:
                key = step["field"] or int(step["index"])
            value = value[key]
            path.append(key)
    except (msgspec.DecodeError, LookupError, TypeError):
        pass  # a number out of range, or a value that a repeated key hides: stop at its parent
    return path, parts["problem"]


def _describe(path: FieldPath, problem: str, unquoted: str | None) -> str:
    if missing := _MISSING.fullmatch(problem):
        return f"{_spell([*path, missing['field']])} is required"
    if wrong := _WRONG_TYPE.fullmatch(problem):
        problem = _wrong_type(wrong["expected"].split(" | "), wrong["got"], unquoted)
    else:
        problem = problem[:1].lower() + problem[1:]
    return f"{_spell(path)}: {problem}" if path else problem


def _wrong_type(expected: list[str], got: str, unquoted: str | None) -> str:
    redundant = {"null", "int"} if "float" in expected else {"null"}
    nouns = [_NOUNS.get(each, each) for each in expected if each not in redundant]
    problem = f"expected {' or '.join(nouns) or 'nothing'}, got {_FOUND.get(got, got)}"
    if "str" in expected and unquoted and len(unquoted) <= _LONGEST_QUOTE:
        return f'{problem}; write "{unquoted}" in quotes'
    if "str" in expected and got in ("bool", "int", "float"):
        return f"{problem}; put it in quotes"
    if got == "str" and {"int", "float", "bool"}.issuperset(set(expected) - {"null"}):
        return f"{problem}; write it without quotes" if unquoted is None else problem
    if "array" in expected and got == "object":
        return f"{problem}; start each item with `- `"
    return problem


def _guilty_key(
    root: Any, mapping: dict[str, Any], complaint: str, decoder: msgspec.json.Decoder[Any]
) -> str:
    """msgspec leaves a map's keys out of its paths. Halve the map until one entry is left."""
    suspects = list(mapping.items()) if isinstance(mapping, dict) else []
    while len(suspects) > 1:
        half = len(suspects) // 2
        mapping.clear()
        mapping.update(suspects[:half])
        suspects = suspects[:half] if _repeats(complaint, root, decoder) else suspects[half:]
    key, value = suspects[0]
    mapping.clear()
    mapping[key] = value
    return key


def _repeats(complaint: str, root: Any, decoder: msgspec.json.Decoder[Any]) -> bool:
    try:
        decoder.decode(msgspec.json.encode(root))
    except msgspec.ValidationError as error:
        return str(error) == complaint
    return False


def _spell(path: FieldPath) -> str:
    """As the API server does: `spec.containers[0].resources.limits[nvidia.com/gpu]`."""
    spelt = ""
    for step in map(str, path):
        printable = step if step.isprintable() else ascii(step)
        spelt += f".{step}" if step.isidentifier() else f"[{printable}]"
    return spelt.removeprefix(".")
