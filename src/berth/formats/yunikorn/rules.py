"""Placement rules: what the validator asks of them, and then what they mean.

The validator reads rules more literally than the scheduler does. To it `Fixed` is not `fixed`,
and only `parent: true` makes a parent. Its verdict is kept all the same.
"""

import re
from typing import cast, get_args

from berth.formats.kubernetes.names import suggestion
from berth.formats.yunikorn import schema
from berth.formats.yunikorn.report import Report, quoted
from berth.formats.yunikorn.schema import Queue, Rule, Word
from berth.formats.yunikorn.subjects import NAMES
from berth.model.patterns import Pattern
from berth.model.queues import (
    NAMESPACE_TAG,
    PARENT_QUEUE_TAG,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    ROOT,
    Filter,
    Names,
    PlacementRule,
    RuleKind,
)

_KINDS = get_args(RuleKind)
_RULE_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9_]*")
_REGEX_SIGN = re.compile(r"[\^$*+?()\[{}|]")


def check(rules: list[Rule], root: Queue, report: Report) -> None:
    children = _index(root)
    for rule in rules:
        chain = _chain(rule)
        for link in chain:
            if not _RULE_NAME.fullmatch(link.name):
                cause = f"{quoted(link.name)} cannot name a rule; use {', '.join(_KINDS)}"
                raise report.error(link.at("name"), cause)
            _check_filter(link.filter, report)
        path, continues = _fixed_path(chain, report)
        if path and (problem := _unreachable(path, continues, rule.create, root, children)):
            raise report.error(rule.line, f"this rule leads to {quoted(path)}, {problem}")


def _index(queue: Queue) -> dict[tuple[int, str], Queue]:
    """Every queue below one, by its parent's identity and its name as written."""
    found = {}
    pending = [queue]
    while pending:
        parent = pending.pop()
        found.update({(id(parent), child.name): child for child in parent.queues})
        pending += parent.queues
    return found


def _chain(rule: Rule) -> list[Rule]:
    return [*(_chain(rule.parent) if rule.parent else ()), rule]


def _check_filter(written: schema.Filter, report: Report) -> None:
    if written.type.lower() not in ("", "allow", "deny"):
        cause = f"a filter's type is allow or deny, not {quoted(written.type)}"
        raise report.error(written.at("type"), cause)
    for kind, names in (("user", written.users), ("group", written.groups)):
        if len(names) != 1 or NAMES[kind].fullmatch(name := names[0]):
            continue
        problem = f"{quoted(name)} is neither a {kind} name nor a regular expression"
        if not _REGEX_SIGN.search(name):
            raise report.error(name.line, problem)
        try:
            Pattern(str(name))
        except ValueError as error:
            raise report.error(name.line, f"{problem}: {str(error)[:80]}") from None


def _fixed_path(chain: list[Rule], report: Report) -> tuple[str, bool]:
    """The path that a chain's leading fixed rules spell, and whether other rules extend it."""
    path = ""
    for rule in chain:
        if rule.name != "fixed":
            return path.lower(), True
        if not rule.value.startswith(ROOT):
            path = f"{path or ROOT}.{rule.value}"
        elif path:
            raise report.error(rule.at("value"), _full_path_with_parent(rule))
        else:
            path = rule.value
    return path.lower(), False


def _full_path_with_parent(rule: Rule) -> str:
    return f"{quoted(rule.value)} starts with {ROOT}, so its rule cannot have a parent rule"


def _unreachable(
    path: str, continues: bool, create: bool, root: Queue, children: dict[tuple[int, str], Queue]
) -> str | None:
    top, *names = path.split(".")
    queue = root if top == root.name else None
    for name in names:
        if queue is None:
            break
        if not queue.queues and not queue.parent:
            return f"which cannot be created, as {queue.name} is a leaf"
        queue = children.get((id(queue), name))
    if queue is None:
        return None if create else "which is not in the file in lower case, and create is off"
    if continues and not queue.parent:
        return "which needs `parent: true` for the rule to add to it"
    if queue.parent and not continues:
        return "which is not a leaf"
    return None


def resolve(rule: Rule, report: Report) -> PlacementRule:
    kind, value, line = rule.name.lower(), rule.value.lower(), rule.at("value")
    if kind not in _KINDS:
        advice = suggestion(kind, _KINDS) or f"; expected one of {', '.join(_KINDS)}"
        raise report.unloadable(rule.at("name"), f"unknown rule {quoted(rule.name)}{advice}")
    if kind in ("provided", "user"):
        if value:
            report.warn(line, f"a {kind} rule's value has no effect")
        value = ""
    elif not value:
        raise report.unloadable(line, f"a {kind} rule needs a value")
    elif kind == "fixed":
        _check_fixed(rule, value, report)
    elif value not in (NAMESPACE_TAG, PARENT_QUEUE_TAG):
        tags = f"the tags are {NAMESPACE_TAG} and {PARENT_QUEUE_TAG}, not a pod's labels"
        report.warn(line, f"this rule never matches: {tags}")
    parent = resolve(rule.parent, report) if rule.parent else None
    if parent and parent.kind == "fixed" and parent.value == ROOT:
        report.warn(rule.at("parent"), "this parent rule gives root.root; leave it out for root")
    whom = _filter(rule.filter, report)
    return PlacementRule(cast(RuleKind, kind), value, rule.create, parent, whom)


def _check_fixed(rule: Rule, value: str, report: Report) -> None:
    line, parts = rule.at("value"), value.split(".")
    if not all(map(QUEUE_NAME.fullmatch, parts)):
        raise report.unloadable(line, f"{quoted(value)} cannot name a queue: {QUEUE_NAME_RULE}")
    if value.startswith(ROOT):
        if rule.parent:
            raise report.unloadable(line, _full_path_with_parent(rule))
        if parts[0] != ROOT:
            report.warn(line, f"{quoted(value)} is taken for a full path; put `root.` before it")


def _filter(written: schema.Filter, report: Report) -> Filter:
    deny = written.type == "deny"
    if not deny and written.type.lower() == "deny":
        report.warn(written.at("type"), f"{quoted(written.type)} acts as allow; write deny")
    if written.users or written.groups:
        users = _names("user", written.users, report)
        return Filter(deny, users, _names("group", written.groups, report))
    if deny:
        report.warn(written.line, "a deny filter without users or groups denies everyone")
    return Filter(deny=not deny)


def _names(kind: str, written: list[Word], report: Report) -> Names:
    if len(written) == 1 and _REGEX_SIGN.search(written[0]):
        return Names(pattern=Pattern(str(written[0])))
    for name in written:
        if not NAMES[kind].fullmatch(name):
            why = f"it is not a {kind} name, and only a lone entry is a regular expression"
            report.warn(name.line, f"{quoted(name)} is dropped from the filter: {why}")
    return Names(frozenset(str(name) for name in written if NAMES[kind].fullmatch(name)))
