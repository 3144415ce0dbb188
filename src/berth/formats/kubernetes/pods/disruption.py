"""What a pod says about being evicted or moved, in Berth's words and in the ecosystem's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from berth.formats.kubernetes import schema
from berth.model.pod import LONGEST_NOTICE, USUAL_DISRUPTION, Disruption
from berth.model.times import duration

MOVABLE, NOTICE, CHECKPOINTED = "berth/movable", "berth/notice", "berth/checkpointed-at"
EVICT_AT = "berth/evict-at"
"""Written by Berth: the end of a pod's notice."""
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SCRATCH_VOLUMES = f"{_SAFE_TO_EVICT}-local-volumes"
_OBJECTIONS = _DO_NOT_DISRUPT, "karpenter.sh/do-not-evict"
_PREFERS_TO_STAY = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
ANNOTATIONS = frozenset(
    (
        MOVABLE,
        NOTICE,
        CHECKPOINTED,
        _SAFE_TO_EVICT,
        _SCRATCH_VOLUMES,
        _PREFERS_TO_STAY,
        *_OBJECTIONS,
    )
)


def disruption_of(pod: schema.Pod) -> tuple[Disruption, tuple[str, ...]]:
    """With a warning for each annotation that is ignored."""
    written = pod.metadata.annotations or {}
    if ANNOTATIONS.isdisjoint(written) and not pod.spec.volumes:
        return USUAL_DISRUPTION, ()
    notes = {key: (written[key] or "").strip() for key in ANNOTATIONS.intersection(written)}
    allowed = {"true": True, "false": False}.get(notes.get(MOVABLE, "").lower())
    notice, checkpointed = _seconds(notes.get(NOTICE)), _moment(notes.get(CHECKPOINTED))
    expected = (
        (MOVABLE, allowed, '"true" or "false"'),
        (NOTICE, notice, "a time such as 90s"),
        (CHECKPOINTED, checkpointed, "a time such as 2026-01-31T09:30:00Z"),
    )
    warnings = tuple(
        f'{key} is ignored: "{notes[key]:.40}" is not {form}'
        for key, value, form in expected
        if key in notes and value is None
    )
    found = Disruption(
        allowed,
        objects=_objects(notes) or any(_local_data(pod, notes)),
        notice=min(notice or 0, LONGEST_NOTICE),
        checkpointed=checkpointed,
    )
    return USUAL_DISRUPTION if found == USUAL_DISRUPTION else found, warnings


def _objects(notes: Mapping[str, str]) -> bool:
    """Karpenter's may be a length of time, which is taken to be for ever."""
    return (
        any(notes.get(key, "false").lower() != "false" for key in _OBJECTIONS)
        or notes.get(_SAFE_TO_EVICT, "").lower() == "false"
        or _PREFERS_TO_STAY in notes
    )


def _local_data(pod: schema.Pod, notes: Mapping[str, str]) -> Iterator[bool]:
    """By the cluster autoscaler's rule, and with the claims that are deleted with their pod."""
    scratch = [name.strip() for name in notes.get(_SCRATCH_VOLUMES, "").split(",")]
    for each in () if notes.get(_SAFE_TO_EVICT, "").lower() == "true" else pod.spec.volumes or ():
        on_disk = each.empty_dir and not (each.empty_dir.medium or "").startswith(
            ("Memory", "Huge")
        )
        yield bool(on_disk or each.host_path or each.ephemeral) and each.name not in scratch


def _seconds(text: str | None) -> float | None:
    with suppress(ValueError):
        return duration(f"{text}s" if text.isdigit() else text) if text else None
    return None


def _moment(text: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
