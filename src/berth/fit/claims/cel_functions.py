"""The functions that Kubernetes adds to CEL.

The engine takes no objects of ours, so a quantity, version, address or URL travels as bytes: a tag,
then one canonical spelling, which makes `==` right. The engine crashes when it hands Python an
optional, so no parameter is declared `dyn`, and `is_safe` keeps optionals away from lists.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

from cel_expr_python import cel  # type: ignore[import-untyped]

from berth.model.patterns import Pattern
from berth.model.quantities import to_millis
from berth.model.versions import parse_version, precedence

BOOL, INT, UINT, DOUBLE, TEXT, BYTES = "bool", "int", "uint", "double", "string", "bytes"
QUANTITY, SEMVER, IP, CIDR, URL = _OURS = "Quantity", "Semver", "IP", "CIDR", "URL"
_DURATION, _TIMESTAMP = "google.protobuf.Duration", "google.protobuf.Timestamp"
_TAKES_LIST = "kubernetes_list"
_REDUCTIONS: dict[str, Callable[..., Any]] = {".sum": sum, ".min": min, ".max": max}
_SEARCHES = (".indexOf", ".lastIndexOf")
_TRAVELS_AS = {
    BOOL: cel.Type.BOOL,
    INT: cel.Type.INT,
    UINT: cel.Type.UINT,
    DOUBLE: cel.Type.DOUBLE,
    TEXT: cel.Type.STRING,
    "list": cel.Type.LIST,
    "map": cel.Type.MAP,
    **dict.fromkeys((BYTES, *_OURS), cel.Type.BYTES),
}

Kind = str | tuple["Kind", ...]
"""A type's name, alone or followed by its parameters."""
Row = tuple[str, list[Kind], Kind, Callable[..., Any]]
"""Name, parameters, result and body. A leading dot makes it a method of its first parameter."""


def _rows() -> list[Row]:
    return [*_quantities(), *_versions(), *_lists(), *_patterns(), *_addresses(), *_urls()]


def extension() -> cel.CelExtension:
    """For evaluating: the bodies, over the types that values travel as."""
    overloads: defaultdict[str, dict[str, cel.Overload]] = defaultdict(dict)
    for name, kinds, kind, body in _rows():
        parameters = [_TRAVELS_AS[_name(each)] for each in kinds]
        result = cel.Type.DYN if name in _REDUCTIONS else _TRAVELS_AS[_name(kind)]
        prefix = _TAKES_LIST if _name(kinds[0]) == "list" else "kubernetes"
        identifier = "_".join((prefix, name, *(each.name() for each in parameters)))
        overload = cel.Overload(identifier, result, parameters, name[0] == ".", body)
        overloads[name.lstrip(".")][identifier] = overload
    functions = [cel.FunctionDecl(name, [*own.values()]) for name, own in overloads.items()]
    return cel.CelExtension("kubernetes", functions)


def declarations() -> tuple[list[dict[str, object]], cel.CelExtension]:
    """For checking, with Kubernetes' own types: a configuration's `functions`, and the rest.

    Only a configuration can name such a type, and it cannot add to a function that exists. So
    `string` is declared anew, and the searches that strings have too take anything.
    """
    signatures = [row[:3] for row in _rows() if row[0] not in _SEARCHES]
    printable = BOOL, INT, UINT, DOUBLE, TEXT, BYTES, _DURATION, _TIMESTAMP, IP, CIDR
    signatures += [("string", [kind], TEXT) for kind in printable]
    overloads = defaultdict(list)
    for name, kinds, result in signatures:
        parameters = list(map(_declared, kinds))
        target = {"target": parameters.pop(0)} if name[0] == "." else {}
        identifier = "_".join((name, *map(str, kinds)))
        overload = {"id": identifier, **target, "args": parameters, "return": _declared(result)}
        overloads[name.lstrip(".")].append(overload)
    anything = [cel.Type.LIST, cel.Type.DYN]
    searches = [
        cel.FunctionDecl(name[1:], [cel.Overload(name, cel.Type.INT, anything, True)])
        for name in _SEARCHES
    ]
    functions: list[dict[str, object]] = [
        {"name": name, "overloads": own} for name, own in overloads.items()
    ]
    return functions, cel.CelExtension("kubernetes", searches)


def _name(kind: Kind) -> str:
    return kind if isinstance(kind, str) else _name(kind[0])


def _declared(kind: Kind) -> dict[str, object]:
    parameters = () if isinstance(kind, str) else kind[1:]
    return {"type_name": _name(kind), "params": list(map(_declared, parameters))}


def is_safe(program: cel.Expression) -> bool:
    """The checked form names every overload that may be called, and the type of every part."""
    checked = program.serialize()
    return _TAKES_LIST.encode() not in checked or b"optional_type" not in checked


def _wrap(kind: str, value: object) -> bytes:
    return f"{kind}:{value}".encode()


def _unwrap(kind: str, value: bytes) -> str:
    tag, _, text = value.decode(errors="replace").partition(":")
    if tag != kind:
        raise ValueError(f"a {kind} is needed here")
    return text


def _succeeds(function: Callable[..., object], *arguments: object) -> bool:
    try:
        function(*arguments)
    except ValueError:
        return False
    return True


def amount(millis: int) -> bytes:
    return _wrap("quantity", millis)


def _millis(value: bytes | int) -> int:
    return value * 1000 if isinstance(value, int) else int(_unwrap("quantity", value))


def _integer(value: bytes) -> int:
    units, fraction = divmod(_millis(value), 1000)
    if fraction or abs(units) >= 2**63:
        raise ValueError("the quantity is not an integer")
    return units


def _compare(one: bytes, other: bytes) -> int:
    rank: Callable[[bytes], Any] = _millis if one.startswith(b"quantity:") else _precedence
    return int(rank(one) > rank(other)) - int(rank(one) < rank(other))


def _comparisons(kind: Kind) -> Iterator[Row]:
    yield ".compareTo", [kind, kind], INT, _compare
    yield ".isLessThan", [kind, kind], BOOL, lambda a, b: _compare(a, b) < 0
    yield ".isGreaterThan", [kind, kind], BOOL, lambda a, b: _compare(a, b) > 0


def _quantities() -> Iterator[Row]:
    yield "quantity", [TEXT], QUANTITY, lambda text: amount(to_millis(text))
    yield "isQuantity", [TEXT], BOOL, partial(_succeeds, to_millis)
    for name in ("sign", ".sign"):
        yield name, [QUANTITY], INT, lambda value: _compare(value, amount(0))
    yield ".isInteger", [QUANTITY], BOOL, partial(_succeeds, _integer)
    yield ".asInteger", [QUANTITY], INT, _integer
    yield ".asApproximateFloat", [QUANTITY], DOUBLE, lambda value: _millis(value) / 1000
    for operand in (QUANTITY, INT):
        yield ".add", [QUANTITY, operand], QUANTITY, lambda a, b: amount(_millis(a) + _millis(b))
        yield ".sub", [QUANTITY, operand], QUANTITY, lambda a, b: amount(_millis(a) - _millis(b))
    yield from _comparisons(QUANTITY)


def attribute_version(text: str) -> bytes:
    """Build metadata does not count in any comparison."""
    return _wrap("version", text.partition("+")[0])


def _version(text: str, normalize: bool = False) -> bytes:
    return attribute_version(parse_version(text, normalize=normalize))


def _precedence(value: bytes) -> tuple[Any, ...]:
    return precedence(_unwrap("version", value))


def _versions() -> Iterator[Row]:
    signatures: list[list[Kind]] = [[TEXT], [TEXT, BOOL]]
    for parameters in signatures:
        yield "semver", parameters, SEMVER, _version
        yield "isSemver", parameters, BOOL, partial(_succeeds, _version)
    yield ".major", [SEMVER], INT, lambda value: _precedence(value)[0]
    yield ".minor", [SEMVER], INT, lambda value: _precedence(value)[1]
    yield ".patch", [SEMVER], INT, lambda value: _precedence(value)[2]
    yield from _comparisons(SEMVER)


def _positions(items: list[object], wanted: object) -> list[int]:
    return [position for position, item in enumerate(items) if item == wanted] or [-1]


def _lists() -> Iterator[Row]:
    numbers = (INT, UINT, DOUBLE)
    for item in (*numbers, _DURATION, _TIMESTAMP, BOOL, TEXT, BYTES):
        yield ".isSorted", [("list", item)], BOOL, lambda own: all(a <= b for a, b in pairwise(own))
        for name, body in _REDUCTIONS.items():
            if name != ".sum" or item in numbers:
                yield name, [("list", item)], item, body
    for item in (*numbers, BOOL, TEXT, BYTES, *_OURS):
        yield ".indexOf", [("list", item), item], INT, lambda own, x: _positions(own, x)[0]
        yield ".lastIndexOf", [("list", item), item], INT, lambda own, x: _positions(own, x)[-1]


def _find(text: str, pattern: str, limit: int = -1) -> list[str]:
    return list(islice(Pattern(pattern).find_all(text), None if limit < 0 else limit))


def _patterns() -> Iterator[Row]:
    yield ".find", [TEXT, TEXT], TEXT, lambda text, pattern: "".join(_find(text, pattern, 1))
    yield ".findAll", [TEXT, TEXT], ("list", TEXT), _find
    yield ".findAll", [TEXT, TEXT, INT], ("list", TEXT), _find


def _address(value: object) -> bytes:
    """An address or CIDR has no tag, so that `string()` gives its spelling."""
    return str(value).encode()


def _ip(value: str | bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    text = value if isinstance(value, str) else value.decode()
    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError("addresses with zones, and IPv4-mapped ones, are not allowed")
    return address


def _cidr(value: str | bytes) -> ipaddress.IPv4Interface | ipaddress.IPv6Interface:
    text = value if isinstance(value, str) else value.decode()
    address, _, length = text.partition("/")
    return ipaddress.ip_interface(f"{_ip(address)}/{int(length)}")


def _contains(outer: bytes, inner: str | bytes) -> bool:
    network, other = _cidr(outer).network, _cidr(inner)
    return other.ip in network and other.network.prefixlen >= network.prefixlen


def _is_link_local_multicast(value: bytes) -> bool:
    first, second, third, *_ = (address := _ip(value)).packed
    if address.version == 4:
        return (first, second, third) == (224, 0, 0)
    return first == 0xFF and second & 0xF == 2


def _is_global_unicast(value: bytes) -> bool:
    ip = _ip(value)
    special = ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local
    return not special and ip.packed != b"\xff" * 4


def _addresses() -> Iterator[Row]:
    yield "ip", [TEXT], IP, lambda text: _address(_ip(text))
    yield "isIP", [TEXT], BOOL, partial(_succeeds, _ip)
    yield "ip.isCanonical", [TEXT], BOOL, lambda text: str(_ip(text)) == text
    yield ".family", [IP], INT, lambda value: _ip(value).version
    yield ".isUnspecified", [IP], BOOL, lambda value: _ip(value).is_unspecified
    yield ".isLoopback", [IP], BOOL, lambda value: _ip(value).is_loopback
    yield ".isLinkLocalUnicast", [IP], BOOL, lambda value: _ip(value).is_link_local
    yield ".isLinkLocalMulticast", [IP], BOOL, _is_link_local_multicast
    yield ".isGlobalUnicast", [IP], BOOL, _is_global_unicast
    yield "cidr", [TEXT], CIDR, lambda text: _address(_cidr(text))
    yield "isCIDR", [TEXT], BOOL, partial(_succeeds, _cidr)
    yield ".ip", [CIDR], IP, lambda value: _address(_cidr(value).ip)
    yield ".masked", [CIDR], CIDR, lambda value: _address(_cidr(value).network)
    yield ".prefixLength", [CIDR], INT, lambda value: _cidr(value).network.prefixlen
    for operand in (IP, TEXT):
        yield ".containsIP", [CIDR, operand], BOOL, lambda a, b: _ip(b) in _cidr(a).network
    for operand in (CIDR, TEXT):
        yield ".containsCIDR", [CIDR, operand], BOOL, _contains


def _url(value: str | bytes) -> SplitResult:
    parts = urlsplit(value if isinstance(value, str) else _unwrap("URL", value))
    if not parts.scheme and not parts.path.startswith("/"):
        raise ValueError("a URL must be absolute, or an absolute path")
    return parts


def _urls() -> Iterator[Row]:
    yield "url", [TEXT], URL, lambda text: _wrap("URL", _url(text).geturl())
    yield "isURL", [TEXT], BOOL, partial(_succeeds, _url)
    yield ".getScheme", [URL], TEXT, lambda value: _url(value).scheme
    yield ".getHost", [URL], TEXT, lambda value: _url(value).netloc.rpartition("@")[2]
    yield ".getHostname", [URL], TEXT, lambda value: _url(value).hostname or ""
    yield ".getPort", [URL], TEXT, lambda value: str(_url(value).port or "")
    yield ".getEscapedPath", [URL], TEXT, lambda value: quote(_url(value).path, "/%$&+,:;=@")
    yield (
        ".getQuery",
        [URL],
        ("map", TEXT, ("list", TEXT)),
        lambda value: parse_qs(_url(value).query, True),
    )
