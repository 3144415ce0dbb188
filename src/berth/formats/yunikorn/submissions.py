"""What a pod's labels and annotations say of its application, queue and user, as YuniKorn reads
them. Where several say the same thing, the first in each table wins."""

import msgspec

from berth.formats.gangs.conventions import volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import first_of
from berth.model.queues import NOBODY, User

YUNIKORN = "yunikorn.apache.org/"
APPLICATION = YUNIKORN + "app-id"
QUEUE = YUNIKORN + "queue"
USER_STAMP = YUNIKORN + "user.info"
ALLOW_PREEMPTION = YUNIKORN + "allow-preemption"
UNIQUE_SUFFIX = "-uniqueautogen"
"""Stands for the pod's UID, which it does not have yet when a webhook names its application."""

_APPLICATION_KEYS = (
    ("labels", APPLICATION),
    ("annotations", APPLICATION),
    ("labels", "applicationId"),
    ("labels", "spark-app-selector"),
)
_QUEUE_KEYS = (
    ("labels", QUEUE),
    ("annotations", QUEUE),
    ("labels", "queue"),
)
_VOLCANO_QUEUE = ("annotations", "scheduling.volcano.sh/queue-name")
_KEYS = (*_APPLICATION_KEYS, *_QUEUE_KEYS, _VOLCANO_QUEUE, ("annotations", USER_STAMP))
LABELS = frozenset(key for place, key in _KEYS if place == "labels")
ANNOTATIONS = frozenset(key for place, key in _KEYS if place == "annotations") | {ALLOW_PREEMPTION}


class _Stamp(msgspec.Struct):
    user: str | None = None
    groups: tuple[str, ...] | None = None


def named_application(metadata: schema.Metadata) -> str:
    return first_of(metadata, _APPLICATION_KEYS)


def named_queue(metadata: schema.Metadata) -> str:
    return first_of(metadata, _QUEUE_KEYS) or volcano_queue(first_of(metadata, [_VOLCANO_QUEUE]))


def generated_application(namespace: str, *, unique: bool = False) -> str:
    """YuniKorn's name for the application of a pod that names none."""
    if unique:
        return namespace[:26] + UNIQUE_SUFFIX
    return f"yunikorn-{namespace}-autogen"[:63].rstrip("-")  # It must be fit for a label.


def with_uid(application: str, uid: str) -> str:
    stem = application.removesuffix(UNIQUE_SUFFIX)
    return application if stem == application else f"{stem}-{uid}"


def read_stamp(text: str) -> User | None:
    """None if it is malformed."""
    try:
        stamp = msgspec.json.decode(text, type=_Stamp)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return User(stamp.user or NOBODY.name, stamp.groups or ())


def stamped_user(text: str) -> User:
    """As in YuniKorn, a user whose stamp lists no group is in one of their own name."""
    user = read_stamp(text) or NOBODY
    return User(user.name, user.groups or (user.name,))


def write_stamp(user: User) -> str:
    return msgspec.json.encode(_Stamp(user.name, user.groups)).decode()


def asks_to_be_spared(metadata: schema.Metadata) -> bool | None:
    """Of a pod or a PriorityClass. None if it does not say."""
    allowed = metadata.annotations and metadata.annotations.get(ALLOW_PREEMPTION)
    return allowed == "false" if allowed in ("true", "false") else None
