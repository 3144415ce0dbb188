"""From an expression's text to its tree, with macros expanded."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from berth.fit.claims.cel.macros import expanded
from berth.fit.claims.cel.tree import (
    Aggregate,
    Call,
    CompileError,
    Constant,
    Name,
    Node,
    Select,
    levels,
)
from berth.fit.claims.cel.values import Uint

T = TypeVar("T")

MOST_NESTED = 32
_MOST_LEVELS = 160
"""Of the tree, which a chain of operators or a macro deepens too. Later passes recurse."""

_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r\n\f]+|//.*)
    |(?P<raw>[bB]?[rR](?:"{3}(?s:.*?)"{3}|'{3}(?s:.*?)'{3}|"[^"\r\n]*"|'[^'\r\n]*'))
    |(?P<text>[bB]?(?:"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}
        |"(?:\\.|[^\\"\r\n])*+"|'(?:\\.|[^\\'\r\n])*+'))
    |(?P<double>[0-9]*+\.[0-9]+(?:[eE][-+]?[0-9]+)?|[0-9]++[eE][-+]?[0-9]+)
    |(?P<integer>(?:0x[0-9a-fA-F]+|[0-9]+)[uU]?)
    |(?P<name>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<sign>[=!<>]=|&&|\|\||.)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(
    r"\\([xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)", re.DOTALL
)
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\'\"`?", "\a\b\f\n\r\t\v\\'\"`?", strict=True))
_LITERALS = {"true": True, "false": False, "null": None}
_RESERVED = re.compile(
    "as|break|const|continue|else|for|function|if|import|in|let|loop|package|namespace|return"
    "|var|void|while"
)
_LOGICAL = ("||", "&&")
_BINARY = (("<", "<=", ">", ">=", "==", "!=", "in"), ("+", "-"), ("*", "/", "%"))
"""The loosest first."""


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse(text: str) -> Node:
    tree = _Parser(text).whole()
    if any(islice(levels(tree), _MOST_LEVELS, None)):
        raise CompileError(f"its operators pass the recursion limit of {_MOST_LEVELS}")
    return tree


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text):
        if found.lastgroup != "blank":
            yield _Token(found.lastgroup or "", found[0], found.start())
        if found[0] in ("'", '"'):
            return  # The parser stops at an open quote, and each later one would scan to the end.


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = list(_tokens(text))
        self._tokens.append(_Token("end", "", len(text)))
        self._tokens.reverse()
        self._depth = 0

    def whole(self) -> Node:
        tree = self._expression()
        self._expect("")
        return tree

    def _accept(self, *texts: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].text in texts else None

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(self._tokens[-1], text or "the end")

    def _unexpected(self, token: _Token, wanted: str) -> CompileError:
        found = token.text[:20] or "the end"
        return CompileError(f"expected {wanted} at character {token.start + 1}, not {found}")

    def _expression(self) -> Node:
        if self._depth == MOST_NESTED:
            raise CompileError(f"it nests past the recursion limit of {MOST_NESTED}")
        self._depth += 1
        found = self._logical(0)
        if self._accept("?"):
            one = self._logical(0)
            self._expect(":")
            found = Call("_?_:_", (found, one, self._expression()))
        self._depth -= 1
        return found

    def _logical(self, level: int) -> Node:
        if level == len(_LOGICAL):
            return self._binary(0)
        terms = [self._logical(level + 1)]
        while self._accept(_LOGICAL[level]):
            terms.append(self._logical(level + 1))
        return _balanced(f"_{_LOGICAL[level]}_", terms)

    def _binary(self, level: int) -> Node:
        if level == len(_BINARY):
            return self._unary()
        found = self._binary(level + 1)
        while sign := self._accept(*_BINARY[level]):
            found = Call(f"_{sign.text}_", (found, self._binary(level + 1)))
        return found

    def _unary(self) -> Node:
        sign, count = self._tokens[-1].text, 0
        while sign in ("!", "-") and self._accept(sign):
            count += 1
        if sign == "-" and count % 2 and self._tokens[-1].kind in ("integer", "double"):
            return self._members(_number(self._tokens.pop(), -1))
        operand = self._members(self._primary())
        return Call(f"{sign}_", (operand,)) if count % 2 else operand

    def _members(self, found: Node) -> Node:
        while sign := self._accept(".", "["):
            is_optional = self._accept("?")
            if sign.text == "[":
                found = Call("_[?_]" if is_optional else "_[_]", (found, self._expression()))
                self._expect("]")
            elif (name := self._tokens.pop()).kind != "name" or name.text in (*_LITERALS, "in"):
                raise self._unexpected(name, "a name")
            elif is_optional:
                found = Call("_?._", (found, Constant(name.text)))
            elif self._accept("("):
                found = expanded(f".{name.text}", [found, *self._until(")", self._expression)])
            else:
                found = Select(found, name.text)
        return found

    def _primary(self) -> Node:
        self._accept(".")  # It says that a name is a global one, as all are.
        match token := self._tokens.pop():
            case "integer" | "double", _, _:
                return _number(token, 1)
            case "text" | "raw", _, _:
                return _text(token)
            case "name", name, _ if name in _LITERALS:
                return Constant(_LITERALS[name])
            case "name", name, _ if not _RESERVED.fullmatch(name):
                if self._accept("("):
                    return expanded(name, list(self._until(")", self._expression)))
                return Name(name)
            case _, "(", _:
                found = self._expression()
                self._expect(")")
                return found
            case _, "[" | "{", _:
                return self._aggregate(is_map=token.text == "{")
        raise self._unexpected(token, "a value")

    def _aggregate(self, is_map: bool) -> Node:
        keys: list[Node] = []

        def entry() -> tuple[bool, Node]:
            is_optional = bool(self._accept("?"))
            if is_map:
                keys.append(self._expression())
                self._expect(":")
            return is_optional, self._expression()

        entries = list(self._until("}" if is_map else "]", entry))
        optional = frozenset(n for n, (is_optional, _) in enumerate(entries) if is_optional)
        return Aggregate(tuple(keys) if is_map else None, tuple(it for _, it in entries), optional)

    def _until(self, end: str, item: Callable[[], T]) -> Iterator[T]:
        while not self._accept(end):
            yield item()
            if not self._accept(","):
                self._expect(end)
                return
            if end == ")" == self._tokens[-1].text:
                raise self._unexpected(self._tokens[-1], "a value")


def _balanced(function: str, terms: list[Node]) -> Node:
    if not (half := len(terms) // 2):
        return terms[0]
    return Call(function, (_balanced(function, terms[:half]), _balanced(function, terms[half:])))


def _number(token: _Token, sign: int) -> Node:
    if token.kind == "double":
        if (real := sign * float(token.text)) in (float("inf"), float("-inf")):
            raise CompileError(f"the number at character {token.start + 1} is too large")
        return Constant(real)
    digits = token.text.rstrip("uU")
    value = sign * int(digits[:100], 16 if "x" in digits else 10)
    if digits == token.text and -(2**63) <= value < 2**63:
        return Constant(value)
    if digits != token.text and sign > 0 and value < 2**64:
        return Constant(Uint(value))
    raise CompileError(f"the number at character {token.start + 1} is out of range")


def _text(token: _Token) -> Node:
    is_bytes, quoted = token.text[0] in "bB", token.text.lstrip("bBrR")
    width = 3 if len(quoted) >= 6 and quoted[:3] in ('"""', "'''") else 1
    text = re.sub("\r\n?", "\n", quoted[width:-width])
    if is_bytes:  # An escape stands for one byte, so each byte is one character meanwhile.
        text = text.encode(errors="replace").decode("latin-1")

    def meant(escape: re.Match[str]) -> str:
        if (code := escape[1]) in _SIMPLE_ESCAPES:
            return _SIMPLE_ESCAPES[code]
        if len(code) > 1 and not (is_bytes and code[0] in "uU"):
            number = int(code, 8) if code.isdigit() else int(code[1:], 16)
            if number <= 0x10FFFF and not 0xD800 <= number < 0xE000:
                return chr(number)
        raise CompileError(f"the string at character {token.start + 1} has the escape {escape[0]}")

    text = text if token.kind == "raw" else _ESCAPE.sub(meant, text)
    return Constant(text.encode("latin-1") if is_bytes else text)
