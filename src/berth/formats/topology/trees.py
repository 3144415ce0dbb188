"""The objects that describe the network: Kueue's and KAI's Topology, and Volcano's HyperNode."""

from collections.abc import Iterator

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import is_label_key
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.schema import InvalidObject, Path, WhollyRead
from berth.model import topology
from berth.model.frozen import FrozenMap
from berth.model.node import HOSTNAME_LABEL
from berth.model.patterns import Pattern
from berth.model.selectors import Selector

KUEUE_TOPOLOGY = "kueue.x-k8s.io", "Topology"
KAI_TOPOLOGY = "kai.scheduler", "Topology"
HYPER_NODE = "topology.volcano.sh", "HyperNode"
MOST_LEVELS = 16


class Level(WhollyRead, frozen=True):
    """A node label, and in KAI perhaps a short name for it."""

    node_label: str | None = None
    alias: str | None = None


class TopologySpec(WhollyRead, frozen=True):
    """The levels, widest first."""

    levels: tuple[Level, ...] | None = None


class Topology(schema.Object, frozen=True):
    """KAI's, in its one version."""

    spec: TopologySpec | None = None


class KueueTopology(Topology, frozen=True):
    """Kueue's, which is the same in all versions."""


def topologies(written: Topology) -> Iterator[topology.Topology]:
    levels = (written.spec and written.spec.levels) or ()
    if not 1 <= len(levels) <= MOST_LEVELS:
        cause = f"it needs 1 to {MOST_LEVELS} levels, and has {len(levels):,}"
        raise InvalidObject(("spec", "levels"), cause)
    labels, aliases = [each.node_label or "" for each in levels], dict[str, str]()
    is_kueues = isinstance(written, KueueTopology)
    for at, (label, level) in enumerate(zip(labels, levels, strict=True)):
        path = "spec", "levels", at
        if not is_label_key(label):
            raise InvalidObject(path, f'the nodeLabel "{label[:80]}" is no valid label name')
        if label in labels[:at]:
            raise InvalidObject(path, f'the level "{label}" is listed twice')
        if label == HOSTNAME_LABEL and labels[at + 1 :]:
            raise InvalidObject(path, f"{label} can only be the last level")
        if level.alias and not is_kueues:
            if level.alias in aliases or level.alias in labels:
                raise InvalidObject(path, f'the alias "{level.alias[:80]}" names a level already')
            aliases[level.alias] = label
    source = "Kueue" if is_kueues else "KAI"
    yield topology.Topology(source, written.name, tuple(labels), FrozenMap(aliases))


class RegexMatch(WhollyRead, frozen=True):
    """An unanchored expression for nodes' names."""

    pattern: str | None = None


class MemberSelector(WhollyRead, frozen=True):
    """It has exactly one of these."""

    exact_match: schema.Named | None = None
    regex_match: RegexMatch | None = None
    label_match: schema.LabelSelector | None = None


class Member(WhollyRead, frozen=True):
    """Some nodes, or one HyperNode."""

    type: str | None = None
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(WhollyRead, frozen=True):
    """A domain's tier, and what is in it."""

    tier: schema.Int32 | None = None
    tier_name: str | None = None
    members: tuple[Member, ...] | None = None


class HyperNode(schema.Object, frozen=True):
    """One of Volcano's domains."""

    spec: HyperNodeSpec | None = None


def hyper_nodes(written: HyperNode) -> Iterator[topology.HyperNode]:
    spec = written.spec or HyperNodeSpec()
    if (tier := spec.tier or 0) < 0:
        raise InvalidObject(("spec", "tier"), "its tier is negative")
    if not spec.members:
        raise InvalidObject(("spec", "members"), "it has no members")
    names, children = list[str](), list[str]()
    patterns, labels = list[Pattern](), list[Selector]()
    for at, member in enumerate(spec.members):
        path, by = ("spec", "members", at), member.selector
        if member.type not in ("Node", "HyperNode"):
            raise InvalidObject(path, "a member's type must be Node or HyperNode")
        if (by.exact_match, by.regex_match, by.label_match).count(None) != 2:
            cause = "a selector needs exactly one of exactMatch, regexMatch and labelMatch"
            raise InvalidObject(path, cause)
        if by.exact_match:
            (names if member.type == "Node" else children).append(by.exact_match.name or "")
        elif member.type == "Node" and by.regex_match:
            patterns.append(_pattern(by.regex_match.pattern, path))
        elif member.type == "Node" and (selector := _selector(by.label_match, path)).requirements:
            labels.append(selector)  # To Volcano, an empty one matches nothing.
    nodes = topology.MemberSelector(tuple(names), tuple(patterns), tuple(labels))
    below = topology.MemberSelector(tuple(children))
    yield topology.HyperNode(written.name, tier, spec.tier_name or "", nodes, below)


def doubts(written: schema.Object) -> Iterator[tuple[Path, str]]:
    """What Volcano accepts, and then ignores."""
    members = written.spec.members if isinstance(written, HyperNode) and written.spec else None
    for at, member in enumerate(members or ()):
        if member.type == "HyperNode" and not member.selector.exact_match:
            cause = "this member matches nothing: only exactMatch can select a HyperNode"
            yield ("spec", "members", at), cause


def _pattern(source: str | None, path: Path) -> Pattern:
    if not source:
        raise InvalidObject(path, "its regexMatch has no pattern")
    try:
        return Pattern(source)
    except ValueError as error:
        raise InvalidObject(path, f"its pattern does not compile: {str(error)[:120]}") from None


def _selector(written: schema.LabelSelector | None, path: Path) -> Selector:
    try:
        return placement.label_selector(written)
    except placement.Unknown as phrase:
        raise InvalidObject(path, f"its labelMatch has {str(phrase)[:120]}") from None
