"""Small, seeded changes to valid input: to its bytes, its words or its structure."""

import copy
import functools
import json
import re
from contextlib import suppress

import msgspec.inspect as types

from berth.formats.files.checks.kinds import every_type
from berth.formats.kubernetes.pods.owners import group_of

# Nothing from 1,000 to 250,000: that many replicas are valid, and only slow.
NUMBERS = [0, 1, 2, 3, -1, 63, 64, 100, 10**9 - 1, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, 2**63]
NUMBERS += [-(2**63), 2**64, 10**30, 0.5, 1e-300, 1e308, -1e308]
NEST = 3000
FLOOD = 100_000
"""Characters. An annotation may have that many, and quadratic work on them is a hang."""
WORDS = [
    *"\0\t\n\r \"'\\,:;.=-+*&!|>#%@/[]{}()?~$_eE\x1b\x85\xa0\u2028\ufeff\u0130\xb2\u0663\U0001f600",
    *map(str, NUMBERS),
    *["", "null", "true", "no", "nan", ".inf", "1e999", "0x", "010", "8Ei", "1n", "-1m", "1e-9"],
    *["---\n", "\n- ", ": ", " #", "<<: ", "&a ", "*a", "!!binary ", "!!int ", "!!bool ", "? "],
    *["!!timestamp ", "\\ud800", "\\u0000", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z"],
    *["9" * 5000, "a" * 5000, "[" * NEST, '"x":' + "[" * NEST + "]" * NEST + ",", "a." * 200],
]
_TOKEN = re.compile(r"[0-9]+|[A-Za-z]+|\s+|.", re.DOTALL)


def mutate_text(chance, text):
    for _ in range(chance.choice((1, 1, 1, 2, 4))):
        lines = "\n" in text and chance.random() < 0.2
        parts = (text.splitlines(keepends=True) if lines else _TOKEN.findall(text)) or [""]
        at, roll = chance.randrange(len(parts)), chance.random()
        numbers = [index for index, part in enumerate(parts) if part.isdigit()]
        if roll < 0.04:
            piece = chance.choice((parts[at], "".join(parts[at : at + 2]), *" 0-:,")) or "a"
            parts[at : chance.choice((at, None))] = [piece * (FLOOD // len(piece))]
        elif roll < 0.3 and numbers:
            parts[chance.choice(numbers)] = str(chance.choice(NUMBERS))
        elif roll < 0.65:
            parts[at : at + chance.randrange(2)] = [chance.choice(WORDS)]
        elif roll < 0.75:
            parts[at : at + chance.randrange(2)] = [chance.choice(parts)]
        elif roll < 0.85:
            parts[at:at] = parts[at : at + chance.randint(1, 4)] * chance.choice((1, 2, 40))
        else:
            del parts[at : at + chance.choice((1, 1, 3, len(parts)))]
        if len(text := "".join(parts)) > FLOOD // 2:
            break
    return text


def mutate_bytes(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 2, 4))):
        at, size = chance.randrange(len(data) + 1), chance.randint(1, 8)
        runs = b"\xff" * size, b"\x80" * 5000, b"\x91" * NEST, data[at : at + size] * 2, b""
        run = chance.choice(runs) if chance.random() < 0.4 else chance.randbytes(1)
        data[at : at + chance.choice((0, 1, 1, size))] = run
    return bytes(data)


def mutate_string(chance, text):
    """One that holds JSON mostly stays JSON, so that the change gets past the decoder."""
    if text.startswith(("[", "{")) and chance.random() < 0.75:
        with suppress(ValueError, RecursionError):
            return json.dumps(mutate_value(chance, json.loads(text)))
    return mutate_text(chance, text)


def mutate_value(chance, value):
    """Of plain data. Most changes keep a value's type, since a wrong one is refused at once."""
    root = [copy.deepcopy(value)]
    for _ in range(chance.choice((1, 1, 2, 3))):
        places = list(_places(root))
        parent, key = chance.choice(places)
        old, roll = parent[key], chance.random()
        alike = [each[at] for each, at in places if type(each[at]) is type(old)]
        if roll < 0.1:
            parent[key] = chance.choice((None, [], {}, [None], True, "", 1, [old]))
        elif roll < 0.2 and parent is not root:
            del parent[key]
        elif roll < 0.35:
            parent[key] = copy.deepcopy(chance.choice(alike))
        elif isinstance(old, bool):
            parent[key] = not old
        elif isinstance(old, int | float):
            parent[key] = chance.choice(NUMBERS)
        elif isinstance(old, str):
            parent[key] = mutate_string(chance, old)
        elif isinstance(old, list) and old:
            old.append(copy.deepcopy(chance.choice(old)))
        elif isinstance(old, dict) and old:
            name = chance.choice(list(old))
            old[mutate_text(chance, name)] = copy.deepcopy(old[name])
    return root[0]


def mutate_objects(chance, objects):
    """Kubernetes objects also gain fields that Berth reads and they lack, and come from dumps."""
    objects = json.loads(json.dumps(objects))
    words = [parent[key] for parent, key in _places(objects) if isinstance(parent[key], str)]
    dumped = chance.random() < 0.4
    for each in objects if dumped else ():
        each.setdefault("metadata", {})["resourceVersion"] = "1"
    for _ in range(chance.choice((1, 1, 2))):
        at = chance.randrange(len(objects))
        if chance.random() < 0.15:
            objects.append(copy.deepcopy(objects[at]))
            with suppress(LookupError, TypeError):
                objects[at]["metadata"]["resourceVersion"] = None if dumped else "1"
        try:
            shape = every_type()[group_of(objects[at]["apiVersion"]), objects[at]["kind"]]
        except (LookupError, TypeError, AttributeError):
            shape = None
        if shape and chance.random() < 0.4:
            objects[at] = _grown(chance, objects[at], _type_info(shape), words)
        else:
            objects[at] = mutate_value(chance, objects[at])
    return objects


def _places(parent):
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


_type_info = functools.cache(types.type_info)


def _grown(chance, value, shape, words):
    """The value, with one field of its type made up somewhere within it."""
    match shape:
        case types.UnionType():
            return _grown(chance, value, chance.choice(shape.types[:-1]), words)
        case types.StructType() if shape.fields:
            value = value if isinstance(value, dict) else {}
            present = [f for f in shape.fields if isinstance(value.get(f.encode_name), dict | list)]
            field = chance.choice(present if present and chance.random() < 0.7 else shape.fields)
            name = field.encode_name
            return value | {name: _grown(chance, value.get(name), field.type, words)}
        case types.VarTupleType():
            first, *others = value if isinstance(value, list) and value else [None]
            return [*others, _grown(chance, first, shape.item_type, words)]
        case types.DictType():
            value = value if isinstance(value, dict) else {}
            key = chance.choice([*value, "cpu", "nvidia.com/gpu", chance.choice(words)])
            return value | {key: _grown(chance, value.get(key), shape.value_type, words)}
        case types.IntType() | types.FloatType():
            return chance.choice(NUMBERS)
        case types.BoolType():
            return chance.random() < 0.7
        case types.DateTimeType():
            return chance.choice(("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z"))
        case types.StrType():
            return chance.choice(chance.choice((words, WORDS)))
    return {}
