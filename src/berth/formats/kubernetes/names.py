"""Kubernetes' rules for names and labels, and stand-ins for what a cluster makes at random."""

import hashlib
import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

_LABEL = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN_PART = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?")


def is_label_value(text: str) -> bool:
    return not text or bool(_LABEL.fullmatch(text))


def is_domain_label(text: str) -> bool:
    return len(text) <= 63 and bool(_DOMAIN_PART.fullmatch(text))


def is_domain(text: str) -> bool:
    return len(text) <= 253 and all(map(_DOMAIN_PART.fullmatch, text.split(".")))


@lru_cache(maxsize=4096)
def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(_LABEL.fullmatch(name)) and (not slash or is_domain(prefix))


def digest(content: bytes, length: int) -> str:
    return hashlib.sha256(content).hexdigest()[:length]


def derived_uid(kind: str, namespace: str, name: str) -> str:
    """Stands in for a missing UID: the same on every run, and fit to be a label's value."""
    return digest(f"{kind}/{namespace}/{name}".encode(), 32)


def closest(word: str, choices: Iterable[str], likeness: float = 0.75) -> str | None:
    """The choice that `word` is most likely a slip for."""
    folded = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:80].lower(), folded, n=1, cutoff=likeness)
    return folded[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str], likeness: float = 0.75) -> str:
    """A clause to end a message with, or nothing."""
    meant = closest(word, choices, likeness)
    return f'; did you mean "{meant}"?' if meant else ""
