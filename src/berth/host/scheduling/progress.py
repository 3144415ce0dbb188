"""What a job's policy makes of each attempt's end, as Kubernetes' Job controller would."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from berth.host.jobs.values import (
    TIMED_OUT_STATUS,
    FailureRule,
    JobPolicy,
    JobRef,
    Outcome,
    SuccessRule,
)
from berth.host.storage.store import Failures, TaskRecord

_NO_FAILURES = Failures(0, 0)


class FailedAttempt(NamedTuple):
    """What a `podFailurePolicy` is matched against."""

    outcome: Outcome
    exit_codes: Sequence[int]
    """Of the commands that were started, in order."""
    disrupted: bool
    """The machine ended it, which is the pod condition `DisruptionTarget`."""


class JobProgress:
    """Counts a job's successes and failures, to decide retries. The store can rebuild it."""

    def __init__(self, policy: JobPolicy, size: int) -> None:
        self.failures: dict[int | None, Failures] = {}
        """Of each task's attempts that were retried."""
        self.outcome: Outcome | None = None
        """The job's own, once the policy has decided it."""
        self._policy, self._size = policy, size
        self._counted = self._failed = self._succeeded = 0
        self._toward_rule: Counter[int] = Counter()

    def restore(
        self,
        tasks: Iterable[TaskRecord],
        failures: Mapping[int | None, Failures],
        outcome: Outcome | None,
    ) -> None:
        self.failures, self.outcome = dict(failures), outcome
        for task in tasks:
            if task.state == "succeeded":
                self._count_success(task.ref.task)
            elif task.ended is not None and task.state != "cancelled":
                self._failed += 1
        self._counted = self._failed + sum(each.counted for each in failures.values())

    @property
    def is_over(self) -> bool:
        """What is left of the job is to be stopped. A drained work queue's tasks run on."""
        return self.outcome is not None and not self._is_drained

    @property
    def _is_drained(self) -> bool:
        return self._policy.work_queue and self.outcome == _DRAINED

    def succeed(self, ref: JobRef) -> None:
        self._count_success(ref.task)
        if self._policy.work_queue:
            self.outcome = _DRAINED
        elif not (self._failed and self._failed + self._succeeded == self._size):
            # Kubernetes looks for failure first, so the last index cannot make up for a failed one.
            for place, rule in enumerate(self._policy.success_rules):
                if self._toward_rule[place] >= rule.count:
                    note = f"its job has succeeded, by rule {place} of its successPolicy"
                    self.outcome = Outcome("succeeded", 0, note)
                    return

    def fail(self, ref: JobRef, failure: FailedAttempt) -> bool:
        """Whether the task is retried."""
        policy, own = self._policy, self.failures.get(ref.task, _NO_FAILURES)
        matching = (each for each in policy.failure_rules if _matches(each, failure))
        action = next((rule.action for rule in matching), "Count")
        if action == "Ignore":
            self.failures[ref.task] = own._replace(ignored=own.ignored + 1)
            return not self._is_drained
        self._counted += 1
        index_fails = action == "FailIndex" or _exceeds(
            own.counted + 1, policy.backoff_limit_per_index
        )
        self._failed += index_fails
        if action == "FailJob":
            why = "its podFailurePolicy fails the job"
        elif _exceeds(self._counted, policy.backoff_limit):
            why = "its job has no retry left"
        elif _exceeds(self._failed, policy.max_failed_indexes):
            why = "its job has passed maxFailedIndexes"
        elif index_fails or self._is_drained:
            return False
        else:
            self.failures[ref.task] = own._replace(counted=own.counted + 1)
            return True
        self.outcome = replace(failure.outcome, note=f"{ref} failed, and {why}")
        return False

    def time_out(self) -> None:
        note = f"its job reached its activeDeadlineSeconds of {self._policy.deadline:g}"
        self.outcome = Outcome("timed-out", TIMED_OUT_STATUS, note)

    def _count_success(self, index: int | None) -> None:
        self._succeeded += 1
        rules = enumerate(self._policy.success_rules)
        self._toward_rule.update(place for place, rule in rules if _covers(rule, index or 0))


_DRAINED = Outcome("succeeded", 0, "its job has no completions, and one of its tasks has succeeded")


def _exceeds(count: int, limit: int | None) -> bool:
    return limit is not None and count > limit


def _covers(rule: SuccessRule, index: int) -> bool:
    after = bisect_right(rule.intervals, index, key=itemgetter(0))
    return after > 0 and index <= rule.intervals[after - 1][1]


def _matches(rule: FailureRule, failure: FailedAttempt) -> bool:
    if not rule.exit_codes:
        return failure.disrupted
    codes = failure.exit_codes
    if rule.command is not None:
        codes = codes[rule.command : rule.command + 1]
    return any(code and (code in rule.exit_codes) != rule.negated for code in codes)
