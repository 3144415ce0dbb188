"""All functions by name, from the tables of `standard`, `extensions` and `kubernetes`."""

import re
from collections import defaultdict
from functools import cache

from berth.fit.claims.cel import extensions, kubernetes, standard
from berth.fit.claims.cel.tree import Overload, Type

_SIGNATURE = re.compile(r"(\S+?)\((.*)\) (.+)")


@cache
def functions() -> dict[str, list[Overload]]:
    """A row's signature reads `.charAt(string, int) string`. A leading dot makes it a method."""
    found = defaultdict(list)
    for signature, body in (*standard.rows(), *extensions.rows(), *kubernetes.rows()):
        parts = _SIGNATURE.fullmatch(signature)
        assert parts, signature
        found[parts[1]].append(Overload(types(parts[2]), types(parts[3])[0], body))
    return dict(found)


def types(text: str) -> tuple[Type, ...]:
    """From `int, map(K, list(V))`."""
    open_lists: list[list[Type]] = [[]]
    for word in re.findall(r"\w+|[()]", text):
        if word == "(":
            open_lists.append([])
        elif word == ")":
            parameters = tuple(open_lists.pop())
            open_lists[-1][-1] = open_lists[-1][-1]._replace(parameters=parameters)
        else:
            open_lists[-1].append(Type(word))
    return tuple(open_lists[0])
