"""The functions that Kubernetes adds to CEL."""

import ipaddress
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

from berth.fit.claims.cel.extensions import comparable
from berth.fit.claims.cel.standard import NUMERIC, ORDERED, Row, to_int, to_uint
from berth.fit.claims.cel.values import Duration, Quantity, Semver, Uint, Url, contains, equal
from berth.model.patterns import Pattern
from berth.model.quantities import to_millis
from berth.model.versions import parse_version, precedence

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Cidr = ipaddress.IPv4Interface | ipaddress.IPv6Interface


def rows() -> Iterator[Row]:
    for table in (_quantities, _versions, _lists, _patterns, _addresses, _urls):
        yield from table()


def _succeeds(function: Callable[..., object], *arguments: object) -> bool:
    try:
        function(*arguments)
    except ValueError:
        return False
    return True


def _comparisons(kind: str) -> Iterator[Row]:
    yield f".compareTo({kind}, {kind}) int", lambda a, b: (a > b) - (a < b)
    yield f".isLessThan({kind}, {kind}) bool", lambda a, b: a < b
    yield f".isGreaterThan({kind}, {kind}) bool", lambda a, b: a > b


def _millis(value: Quantity | int) -> int:
    return value.millis if isinstance(value, Quantity) else value * 1000


def _integer(value: Quantity) -> int:
    units, fraction = divmod(value.millis, 1000)
    if fraction or abs(units) >= 2**63:
        raise ValueError("the quantity is not an integer")
    return units


def _quantities() -> Iterator[Row]:
    yield "quantity(string) Quantity", lambda text: Quantity(to_millis(text))
    yield "isQuantity(string) bool", partial(_succeeds, to_millis)
    for name in ("sign", ".sign"):
        yield f"{name}(Quantity) int", lambda value: (value.millis > 0) - (value.millis < 0)
    yield ".isInteger(Quantity) bool", partial(_succeeds, _integer)
    yield ".asInteger(Quantity) int", _integer
    yield ".asApproximateFloat(Quantity) double", lambda value: value.millis / 1000
    for operand in ("Quantity", "int"):
        yield f".add(Quantity, {operand}) Quantity", lambda a, b: Quantity(a.millis + _millis(b))
        yield f".sub(Quantity, {operand}) Quantity", lambda a, b: Quantity(a.millis - _millis(b))
    yield from _comparisons("Quantity")


def semver(text: str, normalize: bool = False) -> Semver:
    return Semver(precedence(parse_version(text, normalize=normalize)))


def _versions() -> Iterator[Row]:
    for parameters in ("string", "string, bool"):
        yield f"semver({parameters}) Semver", semver
        yield f"isSemver({parameters}) bool", partial(_succeeds, semver)
    yield ".major(Semver) int", lambda value: value.precedence[0]
    yield ".minor(Semver) int", lambda value: value.precedence[1]
    yield ".patch(Semver) int", lambda value: value.precedence[2]
    yield from _comparisons("Semver")


def _positions(items: list[object], wanted: object) -> list[int]:
    return [position for position, item in enumerate(items) if equal(item, wanted)] or [-1]


def _sum(zero: Any, items: list[Any]) -> Any:
    match next(iter(comparable(items)), zero):
        case Duration():
            return Duration(to_int(sum(each.nanos for each in items)))
        case Uint():
            return to_uint(sum(items))
        case float():
            return sum(items, 0.0)
        case first if type(first) is int:
            return to_int(sum(items))
    raise ValueError("only numbers and durations have a sum")


def _lists() -> Iterator[Row]:
    for kind in ORDERED:
        yield (
            f".isSorted(list({kind})) bool",
            lambda items: all(a <= b for a, b in pairwise(comparable(items))),
        )
        yield f".min(list({kind})) {kind}", lambda items: min(comparable(items))
        yield f".max(list({kind})) {kind}", lambda items: max(comparable(items))
    for kind, zero in zip((*NUMERIC, "duration"), (0, Uint(), 0.0, Duration(0)), strict=True):
        yield f".sum(list({kind})) {kind}", partial(_sum, zero)
    yield ".indexOf(list(A), A) int", lambda items, wanted: _positions(items, wanted)[0]
    yield ".lastIndexOf(list(A), A) int", lambda items, wanted: _positions(items, wanted)[-1]
    yield ".includes(dyn, dyn) bool", _includes


def _includes(target: object, wanted: object) -> bool:
    """For an attribute that may hold one value or a list."""
    try:
        return contains(target if isinstance(target, list) else [target], wanted)
    except ValueError:
        return False


def _find(text: str, pattern: str, limit: int = -1) -> list[str]:
    return list(islice(Pattern(pattern).find_all(text), None if limit < 0 else limit))


def _patterns() -> Iterator[Row]:
    yield ".find(string, string) string", lambda text, pattern: "".join(_find(text, pattern, 1))
    yield ".findAll(string, string) list(string)", _find
    yield ".findAll(string, string, int) list(string)", _find


def _ip(value: str | Address) -> Address:
    address = ipaddress.ip_address(str(value))
    if "%" in str(value) or getattr(address, "ipv4_mapped", None):
        raise ValueError("addresses with zones, and IPv4-mapped ones, are not allowed")
    return address


def _cidr(value: object) -> Cidr:
    address, _, length = str(value).partition("/")
    return ipaddress.ip_interface(f"{_ip(address)}/{length or 'no length'}")


def _contains(outer: Cidr, inner: str | Cidr) -> bool:
    network, other = outer.network, _cidr(inner)
    return other.ip in network and other.network.prefixlen >= network.prefixlen


def _is_link_local_multicast(address: Address) -> bool:
    first, second, third, *_ = address.packed
    if address.version == 4:
        return (first, second, third) == (224, 0, 0)
    return first == 0xFF and second & 0xF == 2


def _is_global_unicast(ip: Address) -> bool:
    special = ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local
    return not special and ip.packed != b"\xff" * 4


def _addresses() -> Iterator[Row]:
    yield "ip(string) IP", _ip
    yield "isIP(string) bool", partial(_succeeds, _ip)
    yield "ip.isCanonical(string) bool", lambda text: str(_ip(text)) == text
    yield ".family(IP) int", lambda ip: ip.version
    yield ".isUnspecified(IP) bool", lambda ip: ip.is_unspecified
    yield ".isLoopback(IP) bool", lambda ip: ip.is_loopback
    yield ".isLinkLocalUnicast(IP) bool", lambda ip: ip.is_link_local
    yield ".isLinkLocalMulticast(IP) bool", _is_link_local_multicast
    yield ".isGlobalUnicast(IP) bool", _is_global_unicast
    yield "cidr(string) CIDR", _cidr
    yield "isCIDR(string) bool", partial(_succeeds, _cidr)
    yield ".ip(CIDR) IP", lambda cidr: cidr.ip
    yield ".masked(CIDR) CIDR", lambda cidr: _cidr(cidr.network)
    yield ".prefixLength(CIDR) int", lambda cidr: cidr.network.prefixlen
    for operand in ("IP", "string"):
        yield f".containsIP(CIDR, {operand}) bool", lambda cidr, ip: _ip(ip) in cidr.network
    for operand in ("CIDR", "string"):
        yield f".containsCIDR(CIDR, {operand}) bool", _contains
    for kind in ("IP", "CIDR"):
        yield f"string({kind}) string", str


def _url(value: str | Url) -> SplitResult:
    parts = urlsplit(value if isinstance(value, str) else value.text)
    if not parts.scheme and not parts.path.startswith("/"):
        raise ValueError("a URL must be absolute, or an absolute path")
    return parts


def _urls() -> Iterator[Row]:
    yield "url(string) URL", lambda text: Url(_url(text).geturl())
    yield "isURL(string) bool", partial(_succeeds, _url)
    yield ".getScheme(URL) string", lambda value: _url(value).scheme
    yield ".getHost(URL) string", lambda value: _url(value).netloc.rpartition("@")[2]
    yield ".getHostname(URL) string", lambda value: _url(value).hostname or ""
    yield ".getPort(URL) string", lambda value: str(_url(value).port or "")
    yield ".getEscapedPath(URL) string", lambda value: quote(_url(value).path, "/%$&+,:;=@")
    yield ".getQuery(URL) map(string, list(string))", lambda it: parse_qs(_url(it).query, True)
