"""A Job's limits, `podFailurePolicy` and `successPolicy`.

The policies decide its outcome, so one that the API server would reject is refused.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Literal, NoReturn

from msgspec import Meta

from berth.formats.files.inventory import Entry
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Path
from berth.host.jobs.values import FailureRule, JobPolicy, SuccessRule

_BACKOFF_LIMIT = 6
"""The API server's default."""
_DISRUPTION = "DisruptionTarget"
_KUBELETS_CONDITIONS = frozenset(
    ("ContainersReady", "Initialized", "PodReadyToStartContainers", "PodScheduled", "Ready")
)
"""A failed pod has these too. Any other needs a controller to set it, so it never matches here."""
_INTERVAL = re.compile(r"\+?([0-9]{1,18})(?:-\+?([0-9]{1,18}))?")

_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_ExitCode = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class _OnExitCodes(schema.Fields, frozen=True, forbid_unknown_fields=True):
    operator: Literal["In", "NotIn"]
    values: Annotated[tuple[_ExitCode, ...], Meta(min_length=1, max_length=255)]
    container_name: str | None = None


class _OnCondition(schema.Fields, frozen=True, forbid_unknown_fields=True):
    type: Annotated[str, Meta(min_length=1)]
    status: Literal["True", "False", "Unknown", ""] | None = None


class _FailureRule(schema.Fields, frozen=True, forbid_unknown_fields=True):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: _OnExitCodes | None = None
    on_pod_conditions: Annotated[tuple[_OnCondition, ...], Meta(max_length=20)] | None = None


class _FailurePolicy(schema.Fields, frozen=True, forbid_unknown_fields=True):
    rules: Annotated[tuple[_FailureRule, ...], Meta(max_length=20)] | None = None


class _SuccessRule(schema.Fields, frozen=True, forbid_unknown_fields=True):
    succeeded_indexes: Annotated[str, Meta(max_length=64 << 10)] | None = None
    succeeded_count: _Count | None = None


class _SuccessPolicy(schema.Fields, frozen=True, forbid_unknown_fields=True):
    rules: Annotated[tuple[_SuccessRule, ...], Meta(min_length=1, max_length=20)]


class _Spec(schema.Fields, frozen=True):
    parallelism: _Count | None = None
    completions: _Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] | None = None
    active_deadline_seconds: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    backoff_limit: _Count | None = None
    backoff_limit_per_index: _Count | None = None
    max_failed_indexes: _Count | None = None
    pod_failure_policy: _FailurePolicy | None = None
    pod_replacement_policy: str | None = None
    success_policy: _SuccessPolicy | None = None


class _Job(schema.Fields, frozen=True):
    spec: _Spec


def read_policy(entry: Entry, containers: Sequence[str], restart_policy: str | None) -> JobPolicy:
    """`containers` are their names, in the order in which they start. Raises `InputError`."""
    spec = entry.document.decode(_Job).spec
    _check(entry, spec, restart_policy)
    limit = spec.backoff_limit
    if limit is None and spec.backoff_limit_per_index is None:
        limit = _BACKOFF_LIMIT
    return JobPolicy(
        limit,
        spec.backoff_limit_per_index,
        None if spec.backoff_limit_per_index is None else spec.max_failed_indexes,
        tuple(_failure_rules(entry, spec, containers)),
        tuple(_success_rules(entry, spec)),
        work_queue=_completions(spec) is None and (spec.parallelism or 1) > 1,
        deadline=spec.active_deadline_seconds or 0,
    )


def unapplied_policy(entry: Entry) -> Iterator[str]:
    spec = entry.document.decode(_Job).spec
    if spec.max_failed_indexes is not None and spec.backoff_limit_per_index is None:
        yield "its maxFailedIndexes, which needs backoffLimitPerIndex"
    if spec.active_deadline_seconds == 0:
        yield "its activeDeadlineSeconds of 0"
    rules = (spec.pod_failure_policy and spec.pod_failure_policy.rules) or ()
    named = {each.type for rule in rules for each in rule.on_pod_conditions or ()}
    for condition in sorted(named & _KUBELETS_CONDITIONS):
        yield f"its podFailurePolicy's {condition}: the only condition here is {_DISRUPTION}"


def _refuse(entry: Entry, path: Path, cause: str) -> NoReturn:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    raise entry.document.error(("spec", *path), f"{entry}: spec{field} {cause}")


def _completions(spec: _Spec) -> int | None:
    if spec.completions is None and (spec.parallelism is None or spec.completion_mode == "Indexed"):
        return spec.parallelism or 1
    return spec.completions


def _check(entry: Entry, spec: _Spec, restart_policy: str | None) -> None:
    if spec.success_policy and spec.completion_mode != "Indexed":
        _refuse(entry, ("successPolicy",), "needs completionMode: Indexed")
    if spec.pod_failure_policy and restart_policy != "Never":
        _refuse(entry, ("podFailurePolicy",), "needs restartPolicy: Never")
    if spec.pod_failure_policy and spec.pod_replacement_policy == "TerminatingOrFailed":
        _refuse(entry, ("podReplacementPolicy",), "must be Failed beside a podFailurePolicy")


def _failure_rules(entry: Entry, spec: _Spec, containers: Sequence[str]) -> Iterator[FailureRule]:
    for place, rule in enumerate((spec.pod_failure_policy and spec.pod_failure_policy.rules) or ()):
        path = ("podFailurePolicy", "rules", place)
        if rule.action == "FailIndex" and spec.backoff_limit_per_index is None:
            _refuse(entry, (*path, "action"), "is FailIndex, which needs backoffLimitPerIndex")
        if bool(rule.on_exit_codes) == bool(rule.on_pod_conditions):
            _refuse(entry, path, "needs exactly one of onExitCodes and onPodConditions")
        if codes := rule.on_exit_codes:
            command = _checked_command(entry, (*path, "onExitCodes"), codes, containers)
            yield FailureRule(rule.action, codes.values, codes.operator == "NotIn", command)
        patterns = {(each.type, each.status or "True") for each in rule.on_pod_conditions or ()}
        if (_DISRUPTION, "True") in patterns:
            yield FailureRule(rule.action)


def _checked_command(
    entry: Entry, path: Path, codes: _OnExitCodes, containers: Sequence[str]
) -> int | None:
    if codes.operator == "In" and 0 in codes.values:
        _refuse(entry, (*path, "values"), "cannot hold 0 for the operator In")
    if any(one >= other for one, other in pairwise(codes.values)):
        _refuse(entry, (*path, "values"), "must be in rising order, with none twice")
    if codes.container_name is None:
        return None
    if codes.container_name not in containers:
        _refuse(entry, (*path, "containerName"), "names no container of the template")
    return containers.index(codes.container_name)


def _success_rules(entry: Entry, spec: _Spec) -> Iterator[SuccessRule]:
    completions = _completions(spec) or 0
    for place, rule in enumerate(spec.success_policy.rules if spec.success_policy else ()):
        path, text = ("successPolicy", "rules", place), rule.succeeded_indexes
        if text is None and rule.succeeded_count is None:
            _refuse(entry, path, "needs succeededIndexes or succeededCount")
        intervals = [(0, completions - 1)] if text is None else _intervals(text, completions)
        if intervals is None:
            cause = f"is not a rising list of indexes below {completions}, such as 0,2-4"
            _refuse(entry, (*path, "succeededIndexes"), cause)
        size = sum(last - first + 1 for first, last in intervals)
        if (rule.succeeded_count or 0) > size:
            _refuse(entry, (*path, "succeededCount"), f"is more than its {size} indexes")
        if intervals:  # An empty list is valid, and never met.
            count = rule.succeeded_count
            yield SuccessRule(tuple(intervals), size if count is None else count)


def _intervals(text: str, completions: int) -> list[tuple[int, int]] | None:
    intervals, previous = [], -1
    for part in text.split(",") if text else ():
        if not (found := _INTERVAL.fullmatch(part)):
            return None
        first, last = int(found[1]), int(found[2] or found[1])
        if first <= previous or (found[2] and first >= last) or last >= completions:
            return None
        intervals.append((first, previous := last))
    return intervals
