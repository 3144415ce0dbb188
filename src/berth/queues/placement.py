"""Placement rules: which queue an application enters, and the shape of a queue made for it."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from berth.model.frozen import Value
from berth.model.queues import (
    DEFAULT_QUEUE,
    NAMESPACE_TAG,
    NOBODY,
    PARENT_QUEUE_TAG,
    QUEUE_NAME,
    QUEUE_NAME_RULE,
    RECOVERY_QUEUE,
    ROOT,
    NamespaceQuota,
    PlacementRule,
    QueueSettings,
    QueueSpec,
    Template,
    User,
)
from berth.model.refusal import Refusal

MAX_DEPTH = 100
"""Of a path that a pod or a namespace names, so that no annotation can grow the tree at will."""


class Request(Value, frozen=True):
    """What the rules may read of an application's first pod."""

    user: User = NOBODY
    queue: str = ""
    namespace: str = ""
    parent_queue: str = ""
    """From the namespace's annotation."""
    bound: bool = False
    """It runs already, so it must be counted somewhere."""


class Existing(Protocol):
    """What a placement rule reads of a queue that exists."""

    @property
    def spec(self) -> QueueSpec: ...
    @property
    def draining(self) -> bool: ...


class Lookup(Protocol):
    """Finds an existing queue by its path."""

    def __call__(self, path: str, /) -> Existing | None:
        """The queue with this full, lower-case path. Root always exists."""


class _Passed(Exception):
    """A rule gives no usable queue, and the next is tried."""


class _Rejected(Exception):
    """A rule gives a queue that cannot be, and no other is tried."""


def place(
    rules: Sequence[PlacementRule], request: Request, lookup: Lookup, story: list[str] | None = None
) -> str | Refusal:
    """The path of a leaf, which the caller creates if need be. A bound pod is never refused.

    `story` gets why each rule before the one that decides did not.
    """
    story = [] if story is None else story
    for number, rule in enumerate(rules, 1):
        try:
            return _enter(_follow(rule, request, lookup), request, lookup)
        except (_Passed, _Rejected) as outcome:
            story.append(f"rule {number} ({rule.kind}): {outcome}")
            if isinstance(outcome, _Rejected):
                return RECOVERY_QUEUE if request.bound else _refusal(story)
    if request.bound:
        return RECOVERY_QUEUE
    if lookup(DEFAULT_QUEUE) is None:
        return _refusal([*story, f"there is no {DEFAULT_QUEUE} to fall back on"])
    try:
        return _enter(DEFAULT_QUEUE, request, lookup)
    except _Passed as outcome:
        return _refusal([*story, f"as a last resort, {outcome}"])


def dynamic_spec(
    parent: QueueSpec, name: str, is_parent: bool, namespace_quota: NamespaceQuota | None = None
) -> QueueSpec:
    """A queue that a rule creates. Of its parent's properties it takes only Berth's own two."""
    name = name.lower()
    spec = QueueSpec(name, f"{parent.path}.{name}", is_parent, managed=False)
    half_life, movable = parent.settings.half_life, parent.settings.movable
    if is_parent:
        settings = QueueSettings(half_life=half_life, movable=movable)
        return replace(spec, template=parent.template, settings=settings)
    if spec.path == RECOVERY_QUEUE:
        return spec
    template, quota = parent.template or Template(), namespace_quota or NamespaceQuota()
    # Either annotation replaces both of the template's bounds.
    bounds = quota if quota.maximum or quota.guaranteed else template
    return replace(
        spec,
        guaranteed=bounds.guaranteed,
        maximum=bounds.maximum,
        max_applications=quota.max_applications or template.max_applications,
        properties=template.properties,
        settings=replace(
            template.settings,
            half_life=template.settings.half_life or half_life,
            movable=template.settings.movable or movable,
        ),
        node_limits=template.settings.gpu_models,
    )


def _refusal(story: list[str]) -> Refusal:
    return Refusal("ApplicationRejected", f"no queue takes it: {'; '.join(story)}", final=True)


def _follow(rule: PlacementRule, request: Request, lookup: Lookup) -> str:
    """The path that a rule names, with the help of its parent rules."""
    name = _subject(rule, request)
    if not rule.filter.admits(request.user):
        raise _Passed(f'its filter leaves out the user "{request.user.name}"')
    if rule.kind == "fixed":
        is_full = name.startswith(ROOT)
    else:
        is_full = rule.kind != "user" and name.startswith(f"{ROOT}.")
        name = name if is_full else name.replace(".", "_dot_")
        _check_name(name)
    path = (name if is_full else f"{_parent(rule, request, lookup)}.{name}").lower()
    if not rule.create and lookup(path) is None:
        raise _Passed(f"{path} does not exist and create is off")
    return path


def _subject(rule: PlacementRule, request: Request) -> str:
    match rule.kind:
        case "fixed":
            return rule.value
        case "user":
            return request.user.name
        case "provided":
            name, lack = request.queue, "the pod names no queue"
        case "tag":
            tags = {NAMESPACE_TAG: request.namespace, PARENT_QUEUE_TAG: request.parent_queue}
            name, lack = tags.get(rule.value, ""), f'the tag "{rule.value}" is not set'
    if not name:
        raise _Passed(lack)
    return name


def _check_name(name: str) -> None:
    parts = name.split(".")
    if len(parts) > MAX_DEPTH:
        raise _Rejected(f"the queue is deeper than the limit of {MAX_DEPTH} levels")
    for part in parts:
        if not QUEUE_NAME.fullmatch(part):
            raise _Rejected(f"{part[:80]!r} cannot name a queue ({QUEUE_NAME_RULE})")


def _parent(rule: PlacementRule, request: Request, lookup: Lookup) -> str:
    if rule.parent is None:
        return ROOT
    try:
        path = _follow(rule.parent, request, lookup)
    except (_Passed, _Rejected) as outcome:
        raise type(outcome)(f"parent rule ({rule.parent.kind}): {outcome}") from None
    if not path.startswith(f"{ROOT}."):
        path = f"{ROOT}.{path}"
    if (queue := lookup(path)) is not None and not queue.spec.is_parent:
        raise _Rejected(f"its parent rule gives {path}, which is a leaf")
    return path


def _enter(path: str, request: Request, lookup: Lookup) -> str:
    """Check that the application may enter the queue, or create it."""
    if path == RECOVERY_QUEUE and request.bound:
        return path
    lineage = list(_lineage(path, lookup))
    if not lineage:
        raise _Rejected(f"{path} is not below {ROOT}")
    nearest = lineage[-1]
    exists = nearest.spec.path == path
    if exists and nearest.spec.is_parent:
        raise _Passed(f"{path} is a parent, and only leaves take pods")
    if nearest.spec.path == RECOVERY_QUEUE or not any(
        queue.spec.admits(request.user) for queue in lineage
    ):
        raise _Passed(f'no ACL admits the user "{request.user.name}" to {path}')
    if exists:
        if nearest.draining:
            raise _Passed(f"{path} is being removed")
    elif not nearest.spec.is_parent:
        raise _Rejected(f"{path} cannot be created, as {nearest.spec.path} is a leaf")
    elif nearest.draining:
        raise _Rejected(f"{path} cannot be created, as {nearest.spec.path} is being removed")
    elif "@recovery@" in path.removeprefix(nearest.spec.path).split("."):
        raise _Rejected(f"{path} cannot be created, as the name @recovery@ is reserved")
    return path


def _lineage(path: str, lookup: Lookup) -> Iterator[Existing]:
    """The queues on a path that exist, from root down."""
    parts = path.split(".")
    for depth in range(1, len(parts) + 1):
        if (queue := lookup(".".join(parts[:depth]))) is None:
            return
        yield queue
