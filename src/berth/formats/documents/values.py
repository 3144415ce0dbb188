"""The top-level values of a text, each as JSON, from the quickest parser that reads it right."""

from collections.abc import Iterator

import msgspec

from berth.formats.documents import json_values, layout
from berth.formats.documents.json_values import Header, Value, outline
from berth.formats.documents.origins import YamlOrigin
from berth.formats.documents.text import Span, Text
from berth.formats.errors import InputError

# Below this, importing rapidyaml costs more than it saves.
LARGE_BYTES = 128 * 1024


class _YamlFile:
    """The YAML parsers are imported here, so that reading JSON never pays for them."""

    def __init__(self, text: Text) -> None:
        from berth.formats.documents.exact_yaml import Loader

        self._text = text
        self._exact = Loader(text)
        self._fast = None
        if len(text.data) >= LARGE_BYTES:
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
    whole = Span(text, 0, len(text.data))
    if json_values.resembles(whole):
        try:
            return iter(json_values.parse(whole))
        except InputError:
            pass  # it may still be YAML, or JSON documents with `---` between them
    return _YamlFile(text).values()
