"""The fast path may decline any span, but what it does read must equal the exact path's value."""

import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from berth.formats.documents.exact_yaml import Loader
from berth.formats.documents.fast_yaml import Converter
from berth.formats.documents.text import Span, Text
from tests.support.documents import BULK, objects, through_kubectl

FRAGMENTS = [
    *"ayex017~_.-+:#\"'\\|>*&!%@`?[]{},=/é😀 \n\t\r\x1b\xa0\u2028",
    *["no", "true", "null", "nan", "inf", "0x", "0b", "0o", "1e999", "12:30"],
    *["--", "\\n", "<<", "$(", "  ", ": ", " #", "- ", "\n\n"],
    "text that is long enough to be folded when it is printed twice ",
]

awkward = st.lists(st.sampled_from(FRAGMENTS), max_size=3).map("".join)
lines = st.tuples(
    st.sampled_from(["", " ", "  ", "    "]),
    st.sampled_from(["", "- "]),
    st.sampled_from(["", "a: ", "b: ", "c:", '"inf": ']),
    st.sampled_from(["", "x", "1", "|", "|-", "|+", "'a", "b'", '"a', 'b"']) | awkward,
    st.just("\n"),
).map("".join)


def span_of(source):
    text = Text("input.yaml", bytearray(source.encode()))
    return Span(text, 0, len(text.data))


def assert_same(fast, span):
    assert repr(json.loads(fast)) == repr(Loader(span.text).load(span))


@settings(derandomize=True, max_examples=1500, deadline=None, database=None)
@given(st.sampled_from(["top:\n", "top: x\n", "- top:\n"]), st.lists(lines, max_size=3))
def test_any_text_is_declined_or_read_exactly(first, rest):
    span = span_of(first + "".join(rest))
    if fast := Converter().convert(span):
        assert_same(fast, span)


@pytest.mark.parametrize("long", ["", "z: |\n  a:\n     - b\n"])
def test_any_indentation_is_declined_or_read_in_silence(capfd, long):
    forms = ["a:", "b: 1", "- 1", "- c:", "- d: 1", "# e"]
    choices = [f"{' ' * indent}{form}\n" for indent in range(4) for form in forms]
    converter, read = Converter(), 0
    for rest in itertools.product(choices, repeat=3):
        read += bool(converter.convert(span_of(f"{long}top:\n{''.join(rest)}")))
    assert (read > 1000, capfd.readouterr().err) == (True, "")


@pytest.mark.parametrize("source", ["", "\n", "# a\n", "a: 1"])
def test_a_span_without_content_or_a_last_newline_is_declined(source):
    assert Converter().convert(span_of(source)) is None


def key_from(text):
    """A non-breaking space in a key is refused as a slip."""
    return "k" + text.replace("\xa0", "")


def test_awkward_strings_that_kubectl_prints_are_read_back(tmp_path):
    chance = random.Random(0)
    strings = {
        "".join(chance.choices(FRAGMENTS, k=chance.choice([1, 2, 3, 9]))) for _ in range(3000)
    }
    specs = [{"a": text, "b": [text], key_from(text): 1, "z": 0} for text in sorted(strings)]
    things = [{"apiVersion": "v1", "kind": "Thing", "spec": spec} for spec in specs]
    printed = through_kubectl("\n".join(map(json.dumps, things)), "yaml").decode()
    assert [each["spec"] for each in objects(tmp_path, printed + BULK)] == specs


@pytest.mark.parametrize(
    "source",
    [
        "- uid: 0be31109-a185-a46d-5be9-d91857a798d8\n  ip: 10.0.0.1\n  cpu: 500m\n  port: 80\n",
        '- fieldsV1:\n    f:spec:\n      .: {}\n      k:{"name":"a"}: {}\n',
        "- args:\n  - --\n  - -c\n  - :8080\n  - |\n    on: *\n\n    &\n  next: []\n",
        '- applied: |\n    {"kind":"Pod"}\n  status: "True"\n',
        "- message: 'containers with unready status:\n    [main]'\n",
        '- message: a long line that goes on\n    "here" and [there]\n',
        '- message: "a\\tlong line\n    \\ that goes on"\n',
    ],
)
def test_what_dumps_are_full_of_takes_the_fast_path(source):
    span = span_of(source)
    assert_same(Converter().convert(span), span)
