"""Reads every source in turn, and flattens whatever lists they hold into single objects."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.util import find_spec
from itertools import islice
from typing import Any

import msgspec

from berth.formats.documents import json_values, layout
from berth.formats.documents.document import Document
from berth.formats.documents.json_values import Header, Value, outline, outline_item, too_deep
from berth.formats.documents.limits import (
    MAX_DEPTH,
    MAX_OBJECT_BYTES,
    MIB,
    OBJECT_TOO_LARGE,
    TOO_DEEP,
)
from berth.formats.documents.origins import FieldPath, Origin, YamlOrigin
from berth.formats.documents.sources import File, Source, Warn, expand
from berth.formats.documents.text import NO_COMMENTS, Span, Text
from berth.formats.errors import InputError

_NOT_AN_OBJECT = (
    "expected a Kubernetes object, got plain text or a number; "
    "save objects with `kubectl get -o yaml` or `-o json`"
)
_INCOMPLETE = "this snapshot lacks objects that could not be read when it was saved: "
_CUT_SHORT = "this list has no `kind`, which kubectl prints after the items; was it cut short?"

# Below this, importing rapidyaml costs more than it saves.
LARGE_BYTES = 128 * 1024


class _YamlFile:
    """The YAML parsers are imported here, so that reading JSON never pays for them."""

    def __init__(self, text: Text) -> None:
        from berth.formats.documents.exact_yaml import Loader

        self._text = text
        self._exact = Loader(text)
        self._fast = None
        if len(text.data) >= LARGE_BYTES and find_spec("ryml"):  # It has no wheel for Python 3.15.
            from berth.formats.documents.fast_yaml import Converter

            self._fast = Converter()

    def values(self) -> Iterator[Value]:
        for block in layout.documents(self._text):
            self._exact.anchors.clear()
            if json_values.resembles(block.span):
                yield from self._json_or_flow(block.span)
            elif self._fast and (listing := layout.block_list(block)):
                yield from self._items(listing, block.span)
            else:
                yield self._value(block.span)

    def _json_or_flow(self, span: Span) -> list[Value]:
        """Like kubectl, take near-JSON as YAML. If that fails too, JSON's complaint is clearer."""
        try:
            return json_values.parse(span)
        except InputError as not_json:
            try:
                return [self._value(span)]
            except InputError:
                raise not_json from None

    def _items(self, listing: layout.BlockList, whole: Span) -> Iterator[Value]:
        before, after = self._exact.load(listing.before), self._exact.load(listing.after)
        fields = (before or {}) | (after or {})
        header = Header(fields.get("apiVersion"), fields.get("kind"), [])
        if not header.is_list:
            yield self._value(whole)
            return
        # Without its items the list yields nothing, but it is checked like any other.
        yield Value(b"", header, YamlOrigin(listing.before))
        for span in listing.items:
            yield self._value(span, within=header)

    def _value(self, span: Span, within: Header | None = None) -> Value:
        """An item keeps its dash, so it comes out as a list of one."""
        json = self._fast and self._fast.convert(span)
        json = json or msgspec.json.encode(self._exact.load(span))
        return Value(json, outline(json), YamlOrigin(span), within)


def values(text: Text) -> Iterator[Value]:
    """Its top-level values, each as JSON, from the quickest parser that reads it right."""
    whole = Span(text, 0, len(text.data))
    if json_values.resembles(whole):
        try:
            return iter(json_values.parse(whole))
        except InputError:
            pass  # it may still be YAML, or JSON documents with `---` between them
    return _YamlFile(text).values()


def read(
    sources: Iterable[Source],
    progress: Callable[[int, int], None] | None = None,
    has_objects: dict[str, bool] | None = None,
    warn: Warn = lambda file, message: None,
) -> Iterator[Document]:
    """Yield the objects in files, folders, standard input (`-`) and mappings, in order.

    `progress` gets the bytes done and the bytes in all. A pipe joins the total once it is read.
    `has_objects` learns, for each file, folder or pipe, whether anything in it has a `kind`.
    `warn` hears of what may be missing from the objects, such as a folder's archives.
    """
    has_objects = {} if has_objects is None else has_objects
    inputs = list(expand(sources, warn))
    done, total = 0, sum(each.size for each in inputs if isinstance(each, File))
    for number, source in enumerate(inputs, 1):
        if not isinstance(source, File):
            yield from _documents(_in_memory(source, f"<object {number}>"))
            continue
        has_objects.setdefault(source.source, False)
        text = source.read()
        size = source.size or len(text.data)
        total += size - source.size
        reported = 0
        for value in values(text):
            if isinstance(header := value.outline, Header) and header.is_list:
                has_objects[source.source] = True
                if isinstance(header.incomplete, list):
                    warn(text.file, _INCOMPLETE + ", ".join(map(str, header.incomplete)))
            for document in _documents(value):
                has_objects[source.source] |= bool(document.kind)
                yield document
                if progress and document.origin.span.start - reported >= MIB:
                    reported = document.origin.span.start
                    progress(done + size * reported // len(text.data), total)
        done += size
        if progress:
            progress(done, total)


def documents_in(text: Text) -> Iterator[Document]:
    """The objects of a text that has been read already."""
    for value in values(text):
        yield from _documents(value)


def only_document(text: Text) -> Document | None:
    """Of a file of settings, which is no Kubernetes object. None if it is empty."""
    first, second, *_ = *islice((v for v in values(text) if v.outline is not None), 2), None, None
    if second:
        raise second.origin.error((), "expected one YAML document, and this is a second")
    if first and too_deep(first.json):
        raise first.origin.error((), TOO_DEEP)
    return Document("", "", first.json, first.origin) if first else None


def _documents(value: Value, depth: int = 0) -> Iterator[Document]:
    json, found, origin, within = value
    if isinstance(found, list):
        yield from _items(found, origin, (), within, depth)
    elif not isinstance(found, Header):
        if found is not None:
            # YAML reads a comment and the compact JSON below it as one long word.
            is_comment = bytes(json).startswith(b'"//')
            raise origin.error((), NO_COMMENTS if is_comment else _NOT_AN_OBJECT)
    elif found.is_list:
        if found.kind is None and found.api_version is not None:
            raise origin.error((), _CUT_SHORT)
        if isinstance(found.items, list):
            yield from _items(found.items, origin, ("items",), found, depth)
        elif found.items is not None:
            raise origin.error(("items",), "items: expected a list; start each item with `- `")
    elif len(json) > MAX_OBJECT_BYTES:
        raise origin.error((), OBJECT_TOO_LARGE)
    elif too_deep(json):
        raise origin.error((), TOO_DEEP)
    else:
        yield Document(*_type_of(found, within), json, origin)


def _items(
    items: list[msgspec.Raw], origin: Origin, path: FieldPath, within: Header | None, depth: int
) -> Iterator[Document]:
    if depth >= MAX_DEPTH:
        raise origin.error(path, TOO_DEEP)
    for json, item_origin in zip(items, origin.items(path, items), strict=False):
        try:
            found = outline_item(json)
        except msgspec.DecodeError as error:
            raise item_origin.error((), f"invalid JSON: {error}") from None
        except RecursionError:
            raise item_origin.error((), TOO_DEEP) from None
        yield from _documents(Value(json, found, item_origin, within), depth + 1)


def _type_of(header: Header, within: Header | None) -> tuple[str, str]:
    """The API server leaves both fields out of the items of a typed list, such as a `PodList`."""
    api_version, kind = header.api_version, header.kind
    if within is not None and within.kind not in (None, "List"):
        api_version = api_version or within.api_version
        kind = kind or within.kind.removesuffix("List")
    return (
        api_version if isinstance(api_version, str) else "",
        kind if isinstance(kind, str) else "",
    )


def _in_memory(source: Mapping[str, Any], name: str) -> Value:
    try:
        json = msgspec.json.encode(source, enc_hook=_as_dict)
        return Value(json, outline(json), Origin(Span(Text(name, bytearray()), 0, 0)))
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(name, None, f"not JSON data: {error}") from None
    except RecursionError:
        raise InputError(name, None, TOO_DEEP) from None


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")
