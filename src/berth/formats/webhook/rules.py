"""What the webhook changes in a pod or a pod template, and what it refuses.

A rule yields changes or raises `Refused`. Each sees the object as it came, and all run twice: to
mutate, and again to validate the result. So a rule must accept whatever the rules have written.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

from berth.formats.hami import asks
from berth.formats.hami import webhook as hami
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Path
from berth.formats.webhook.policy import Policy
from berth.formats.yunikorn import stand_ins, submissions
from berth.formats.yunikorn.submissions import APPLICATION, USER_STAMP, read_stamp, write_stamp
from berth.model.quantities import QuantityError
from berth.model.queues import User

_STAMP_PATH = ("metadata", "annotations", USER_STAMP)


class Refused(Exception):
    """Its text goes to whoever sent the object."""


class Change(NamedTuple):
    """One field that the webhook sets."""

    path: Path
    """From the pod or the template. Missing mappings on the way are made."""
    value: object


@dataclass(frozen=True)
class Case:
    """One pod or template under review, with all that the rules read."""

    kind: str
    pod: schema.Pod
    """A pod, or a workload's template."""
    old: schema.Pod | None
    """What it replaces, in an update."""
    edited: bool
    """Whether it differs from `old` in any field, read or not."""
    user: User
    policy: Policy
    written: dict[str, Any]
    """`pod`, with the fields that scheduling does not read."""

    @property
    def is_new_pod(self) -> bool:
        return self.kind == "Pod" and self.old is None

    @property
    def is_mirror(self) -> bool:
        return "kubernetes.io/config.mirror" in (self.pod.metadata.annotations or ())

    @property
    def is_routed(self) -> bool:
        exempt = self.is_mirror or stand_ins.owner_of(self.pod) is not None
        return self.is_new_pod and self.policy.routes and not exempt

    @property
    def names_berth(self) -> bool:
        return self.pod.spec.scheduler_name in self.policy.reach.schedulers

    @property
    def ignores_cards(self) -> bool:
        labels = self.pod.metadata.labels or {}, self.policy.namespace_labels
        return self.is_mirror or any(each.get(hami.IGNORE) == "ignore" for each in labels)

    @property
    def is_hamis(self) -> bool:
        """Berth stands in for HAMi's webhook, which would have looked at it."""
        policy, scheduler = self.policy, self.pod.spec.scheduler_name
        unclaimed = scheduler in (None, "", "default-scheduler")
        return (
            policy.reach.cards and policy.is_inside_fence and unclaimed and not self.ignores_cards
        )

    @cached_property
    def is_for_berth(self) -> bool:
        """Berth will place it, or the pods that are made from it."""
        if self.policy.routes or self.names_berth:
            return True
        with suppress(asks.Refused, QuantityError):  # `_admit_cards` refuses such a pod.
            return self.is_hamis and hami.admit(self.pod, self.policy.vendors) is not None
        return False


def _stamp(pod: schema.Pod | None) -> str:
    return (pod and (pod.metadata.annotations or {}).get(USER_STAMP)) or ""


def _refuse_forgery(case: Case) -> Iterable[Change]:
    """In every namespace, routed or not: any pod can name Berth as its scheduler."""
    stamp = _stamp(case.pod)
    if case.policy.settings.bypass_auth:
        return ()
    if _changes_a_pods_stamp(case):
        raise Refused(f"the annotation {USER_STAMP} of a pod cannot be changed")
    if stamp in ("", _stamp(case.old)):
        return ()
    claimed = read_stamp(stamp)
    if claimed is None:
        raise Refused(f'the annotation {USER_STAMP} is not JSON like {{"user": "a", "groups": []}}')
    # Leaving a group out would evade its limits.
    is_own = claimed.name == case.user.name and set(claimed.groups) == set(case.user.groups)
    if not is_own and not case.policy.speaks_for_others(case.user):
        raise Refused(
            f'the user "{case.user.name}" may not set {USER_STAMP} to another user or other '
            "groups; leave it out, or see admissionController.accessControl.externalUsers"
        )
    return ()


def _changes_a_pods_stamp(case: Case) -> bool:
    if case.kind == "Binding":  # The API server copies its annotations to the pod, even if empty.
        return USER_STAMP in (case.pod.metadata.annotations or ())
    return case.kind == "Pod" and case.old is not None and _stamp(case.pod) != _stamp(case.old)


def _stamp_user(case: Case) -> Iterator[Change]:
    """A template is stamped only where that restarts no pod which would otherwise stay."""
    if case.policy.settings.bypass_auth or _stamp(case.pod):
        return
    if kept := _stamp(case.old):
        yield Change(_STAMP_PATH, kept)
    elif case.kind != "Pod" and case.policy.is_controller(case.user):
        return  # A Deployment would not know its ReplicaSet again, and make more for ever.
    elif case.is_for_berth and (case.old is None or _may_restamp(case)):
        yield Change(_STAMP_PATH, write_stamp(case.user))


def _may_restamp(case: Case) -> bool:
    """Those who edit a Job's template, such as Kueue, only say where it runs."""
    return case.edited and case.kind not in ("Pod", "Job")


def _route(case: Case) -> Iterator[Change]:
    if case.is_routed and not case.names_berth:
        yield Change(("spec", "schedulerName"), case.policy.reach.schedulers[0])


def _name_application(case: Case) -> Iterator[Change]:
    policy, named = case.policy, submissions.named_application(case.pod.metadata)
    if case.is_routed and policy.labels and not named:
        unique = policy.settings.generate_unique_app_id
        application = submissions.generated_application(policy.namespace, unique=unique)
        for label in (APPLICATION, "applicationId"):
            yield Change(("metadata", "labels", label), application)


def _admit_cards(case: Case) -> Iterator[Change]:
    """Unless it stands in for HAMi's webhook, it leaves whole cards and others' pods alone."""
    pod, policy, reach = case.pod, case.policy, case.policy.reach
    if case.ignores_cards or not case.is_new_pod or not (case.is_hamis or case.is_for_berth):
        return
    try:
        shares = hami.admit(pod, policy.vendors)
        if not reach.cards and (shares is None or shares.plain):
            return
        if shares:
            hami.check(pod, shares, policy.quota_left)
    except (asks.Refused, QuantityError) as refused:
        raise Refused(str(refused)) from None
    yield from starmap(Change, hami.defaults(pod, case.written, shares, policy.vendors))
    if shares and case.is_hamis and not policy.routes:
        yield Change(("spec", "schedulerName"), reach.schedulers[0])


RULES: tuple[Callable[[Case], Iterable[Change]], ...] = (
    _refuse_forgery,
    _stamp_user,
    _route,
    _name_application,
    _admit_cards,
)
