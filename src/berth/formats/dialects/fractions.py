"""KAI's GPU fractions: what a pod asks, which groups it is in, and what a node's cards hold."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from berth.formats.dialects.naming import KAI_SCHEDULER
from berth.formats.kubernetes import schema
from berth.model.fractions import MEMORY_LABEL, WHOLE_GPU, Fraction, FractionCards, GroupGrant
from berth.model.frozen import FrozenMap
from berth.model.pod import Pod
from berth.model.refusal import Refusal

PORTION, MEMORY, DEVICES = ANNOTATIONS = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"
GROUP = "runai-gpu-group"
RESERVATIONS = "kai-resource-reservation"

_DECIMAL = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_WHOLE = re.compile(r"0*[0-9]{1,18}")
_MIB = 2**20


def reserved_group(pod: Pod) -> str | None:
    """For a reservation pod, by which KAI's binder takes a group's card from kubelet."""
    return pod.demand.labels.get(GROUP) if pod.namespace == RESERVATIONS and pod.node else None


def as_reservation(pod: Pod) -> Pod:
    """Its card is counted by its group, and the binder ends it after the group's last pod."""
    rest = FrozenMap({name: n for name, n in pod.demand.resources.items() if name != WHOLE_GPU})
    return replace(pod, demand=replace(pod.demand, resources=rest), protected=True)


def with_fraction(written: schema.Pod, pod: Pod) -> Pod:
    """For a pod with one of `ANNOTATIONS`. One that runs holds its card however it is written."""
    marks = schema.strings(written.metadata.annotations)
    fraction, is_kais = _fraction(marks), pod.scheduler == KAI_SCHEDULER
    if pod.node is None:
        if not is_kais:
            return pod
        if problem := next(_problems(marks, WHOLE_GPU in pod.demand.resources), None):
            refusal = Refusal("InvalidGpuFraction", problem, final=True)
            return replace(pod, obstacles=(*pod.obstacles, refusal))
        return replace(pod, details=(*pod.details, fraction))
    labels = pod.demand.labels.items()
    groups = sorted({name for key, name in labels if name and key.partition("/")[0] == GROUP})
    if not (fraction.portion or fraction.memory):
        return pod
    if groups:
        return replace(pod, details=(*pod.details, fraction, GroupGrant(tuple(groups), fraction)))
    is_unlabelled = is_kais and WHOLE_GPU not in pod.demand.resources
    return replace(pod, details=(*pod.details, fraction)) if is_unlabelled else pod


def cards_of(labels: Mapping[str, str], allocatable: Mapping[str, int]) -> FractionCards | None:
    if WHOLE_GPU not in allocatable:
        return None
    memory = _whole(labels.get(MEMORY_LABEL, ""))
    if memory >= _MIB:  # Some versions of the label are in bytes.
        memory //= _MIB
    if (enabled := labels.get("node-role.kubernetes.io/mig-enabled")) is None:
        has_mig = any(n and name.startswith("nvidia.com/mig-") for name, n in allocatable.items())
    else:
        has_mig = enabled.lower() in ("true", "t", "1")
    is_mig = has_mig and labels.get("nvidia.com/mig.strategy") in ("single", "mixed")
    memory -= memory % 100
    return FractionCards(memory or None, is_mig) if memory or is_mig else None


def _whole(text: str) -> int:
    return int(text[-18:]) if _WHOLE.fullmatch(text) else 0


def _fraction(marks: Mapping[str, str]) -> Fraction:
    """What cannot be read is 0."""
    text, devices = marks.get(PORTION, ""), _whole(marks.get(DEVICES, "")) or 1
    if len(text) < 100 and _DECIMAL.fullmatch(text) and 0 < float(text) <= 1:
        return Fraction(float(text), 0, min(devices, _MIB))
    return Fraction(0, min(_whole(marks.get(MEMORY, "")), 2**32), min(devices, _MIB))


def _problems(marks: Mapping[str, str], has_whole: bool) -> Iterator[str]:
    """What KAI's admission webhook denies."""
    asked = [key for key in (PORTION, MEMORY) if key in marks]
    if not asked:
        yield f'its annotation "{DEVICES}" needs "{PORTION}" or "{MEMORY}" beside it'
    elif len(asked) > 1:
        yield f'it has both the annotations "{PORTION}" and "{MEMORY}"'
    elif has_whole:
        yield f'it has both the annotation "{asked[0]}" and a request for {WHOLE_GPU}'
    if PORTION in marks and not 0 < _fraction(marks).portion < 1:
        yield f'its annotation "{PORTION}" is "{marks[PORTION][:40]}", not a number between 0 and 1'
    for key in (MEMORY, DEVICES):
        if key in marks and not _whole(marks[key]):
            yield f'its annotation "{key}" is "{marks[key][:40]}", not a whole number above 0'
