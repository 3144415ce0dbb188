"""Random CEL selectors that use every function, mostly with operands of the right types."""

import random

from berth.fit.claims.cel.library import functions, types
from berth.fit.claims.cel.tree import Type

_TEXTS = (
    *("", "a", "héllo wörld", "a,b,,c", " x ", "NVIDIA H100", "12", "-3", "1.5", "true", "[a-z]+"),
    *("40Gi", "500m", "1.2.3", "v1.2", "1.2.3-rc.1", "10.0.0.0/8", "10.1.2.3", "::1", "1h30m"),
    *("https://a.example:80/x?k=v", "2026-03-01T12:30:00.5Z", "+01:00", "%s and %d", "model"),
)
_LEAVES = {
    "bool": ("true", "false", "device.allowMultipleAllocations", 'device.attributes["d"].ecc'),
    "int": ("0", "1", "2", "-1", "3", "0x10", "9223372036854775807", "device.attributes.d.index"),
    "uint": ("0u", "1u", "3u", "18446744073709551615u"),
    "double": ("0.0", "1.0", "-2.5", "3.0", "1e3", "1e30"),
    "string": (*(f'"{each}"' for each in _TEXTS), "device.driver", r"'\u00e9\x41\n'", r'r"\d"'),
    "bytes": ('b""', 'b"a"', r'b"\xff"'),
    "duration": ('duration("90m")', 'duration("-1.5s")'),
    "timestamp": ('timestamp("2026-03-01T12:30:00.5Z")', "timestamp(0)"),
    "Quantity": ('device.capacity["d"].memory', 'quantity("80Gi")', 'quantity("-1500m")'),
    "Semver": ('device.attributes["d"].driver', 'semver("550.10.0")', 'semver("1.0.0-a.1")'),
    "IP": ('ip("10.1.2.3")', 'ip("fe80::1")'),
    "CIDR": ('cidr("10.1.0.0/8")', 'cidr("::/0")'),
    "URL": ('url("https://a.example:80/x?k=v")', 'url("/a b")'),
    "type": ("int", "string", "list"),
    "dyn": tuple(
        f'device.attributes["d"].{name}' for name in ("model", "index", "driver", "links", "absent")
    ),
}
_ITEMS = types("int, int, string, string, bool, double, uint, Quantity, list(int), optional(int)")
_KEYS = types("string, int")
_BOOL = Type("bool")


class RandomSelectors(random.Random):
    def selector(self):
        if self.random() < 0.5:
            return self.of(_BOOL, 3)
        kind = self.choice((*_ITEMS, *map(Type, _LEAVES)))
        if kind.name in ("int", "string") and self.random() < 0.7:
            return f"{self.of(kind, 2)} {self.choice(['<', '>='])} {self.of(kind, 0)}"
        return f"{self.of(kind, 2)} == {self.of(kind, self.randint(0, 1))}"

    def of(self, kind, depth, names=()):
        if self.random() < 0.02:
            kind = self.choice((*_ITEMS, Type("dyn")))
        if (own := [name for name, it in names if it == kind]) and self.random() < 0.6:
            return self.choice(own)
        if depth > 0 and self.random() < 0.2:
            return self._macro(kind, depth - 1, names)
        if depth > 0 and self.random() < 0.85:
            return self._call(kind, depth - 1, names)
        if kind.name == "optional":
            return self.choice(["optional.none()", f"optional.of({self.of(*kind.parameters, 0)})"])
        if not kind.parameters:
            return self.choice(_LEAVES[kind.name])
        parts = (
            [self.of(it, 0, names) for it in kind.parameters] for _ in range(self.randrange(4))
        )
        listed = ", ".join(map(": ".join, parts))
        return f"[{listed}]" if kind.name == "list" else f"{{{listed}}}"

    def _macro(self, kind, depth, names):
        item, name = self.choice(_ITEMS), f"v{len(names)}"
        inner = (*names, (name, item))
        source, test = self.of(Type("list", (item,)), depth, names), self.of(_BOOL, depth, inner)
        variables = self.choice([name, f"i{name}, {name}"])
        if kind == _BOOL:
            macro = self.choice(["all", "exists", "exists_one"])
            return f"{source}.{macro}({variables}, {test})"
        if kind.name in ("list", "optional"):
            made = self.of(*kind.parameters, depth, inner)
            if kind.name == "optional":
                return f"{source}[?1].optMap({name}, {made})"
            macro = "transformList" if "," in variables else "map"
            return f"{source}.{macro}({variables}, {test}, {made})"
        return f"cel.bind({name}, {self.of(item, depth, names)}, {self.of(kind, depth, inner)})"

    def _call(self, kind, depth, names):
        rows = [
            (function, each, found)
            for function, overloads in functions().items()
            for each in overloads
            if "@" not in function and (found := _bindings(each.result, kind)) is not None
        ]
        function = self.choice(sorted({name for name, _, _ in rows}))
        _, overload, found = self.choice([row for row in rows if row[0] == function])
        found = {
            "A": self.choice(_ITEMS),
            "V": self.choice(_ITEMS),
            "K": self.choice(_KEYS),
        } | found
        operands = [self.of(_filled(each, found), depth, names) for each in overload.parameters]
        if "_" in function:
            return f"({function.replace('_', ' {} ').format(*operands)})"
        if function[0] == ".":
            return f"({operands[0]}){function}({', '.join(operands[1:])})"
        return f"{function}({', '.join(operands)})"


def _bindings(pattern, kind):
    if pattern.is_variable:
        return {pattern.name: kind}
    inside = list(map(_bindings, pattern.parameters, kind.parameters))
    if pattern.name != kind.name or None in inside:
        return None
    return {name: value for each in inside for name, value in each.items()}


def _filled(kind, found):
    return found.get(kind.name) or Type(
        kind.name, tuple(_filled(it, found) for it in kind.parameters)
    )
