"""Label selectors as kubectl takes them."""

import re

from berth.formats.kubernetes.names import is_label_key, is_label_value
from berth.model.selectors import Operator, Requirement, Selector

_WORD = r"[^\s!=<>(),]"
_REQUIREMENT = re.compile(
    rf"""\s*(?: !\s*(?P<absent>{_WORD}+)
              | (?P<key>{_WORD}+)
                (?: \s*(?P<sign>==|!=|[=<>])\s*(?P<value>{_WORD}*)
                  | \s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\) )?
         )\s*(?:,(?!\s*$)|$)""",
    re.VERBOSE,
)
_OPERATORS: dict[str, Operator] = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


def parse_selector(text: str) -> Selector:
    """Read what `kubectl get --selector` takes. Raises ValueError, which names the fault."""
    requirements: list[Requirement] = []
    position, text = 0, text.strip()
    while position < len(text):
        match = _REQUIREMENT.match(text, position)
        if not match:
            raise ValueError(
                f"expected key=value, key in (a,b), key or !key at {text[position:]!r}"
            )
        requirements.append(_requirement(match))
        position = match.end()
    return Selector(tuple(requirements))


def _requirement(match: re.Match[str]) -> Requirement:
    key, spelling = match["absent"] or match["key"], match["sign"] or match["word"]
    if not is_label_key(key):
        raise ValueError(f"{key!r} is not a label key")
    if not spelling:
        return Requirement(key, "DoesNotExist" if match["absent"] else "Exists")
    written = match["value"] if match["sign"] else match["values"]
    values = tuple(sorted({value.strip() for value in written.split(",")}))
    for value in values:
        if not is_label_value(value):
            raise ValueError(f"{value!r} is not a label value")
        if spelling in "<>" and not (value.isdigit() and int(value) < 2**63):
            raise ValueError(f"{key}{spelling} needs a whole number, not {value!r}")
    return Requirement(key, _OPERATORS[spelling], values)
