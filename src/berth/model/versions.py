"""Versions: Kubernetes' own, and the semantic ones that device attributes carry."""

import re

from berth.model.objects import ClusterObject

_NUMBER = r"(?:0|[1-9][0-9]{0,18})"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_LABEL}(?:\.{_LABEL})*)?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_LOOSE = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19})(?:\.([0-9]{1,19})([-+].*)?)?)?")


class KubernetesVersion(ClusterObject, frozen=True):
    """Whose rules hold where versions differ. Input that names none follows the default."""

    minor: int = 34

    @property
    def key(self) -> None:
        return None


def parse_version(text: str, *, normalize: bool = False) -> str:
    """`normalize` drops a `v` and leading zeros, and fills in a missing minor or patch number."""
    if normalize and (parts := _LOOSE.fullmatch(text)):
        text = ".".join(str(int(parts[number] or 0)) for number in (1, 2, 3)) + (parts[4] or "")
    if not _VERSION.fullmatch(text):
        raise ValueError(f'"{text[:64]}" is not a semantic version, such as 1.2.0')
    return text


def precedence(version: str) -> tuple[object, ...]:
    """Sorts as semver.org says: a prerelease before its release, numbers before words."""
    release, _, prerelease = version.partition("+")[0].partition("-")
    labels = [
        (0, int(each), "") if each.isdigit() else (1, 0, each) for each in prerelease.split(".")
    ]
    return (*map(int, release.split(".")), not prerelease, labels)
