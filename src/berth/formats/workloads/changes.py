"""Whether a manifest says anything that the dump's copy does not.

The API server and webhooks add to what is written, and respell quantities. So the test is not
equality, but that everything written is there.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Path
from berth.model.quantities import QuantityError, to_millis

_AMOUNT_FIELDS = ("requests", "limits", "overhead", "sizeLimit", "divisor")


def covers(stored: Any, written: Any, *, injected: bool = False, amounts: bool = False) -> bool:
    """`injected` allows stored lists to have gained items, as a pod's containers may."""
    if written is None or stored == written:
        return True
    if isinstance(written, dict):
        stored = stored if isinstance(stored, dict) else {}
        return all(
            covers(
                stored.get(key), each, injected=injected, amounts=amounts or key in _AMOUNT_FIELDS
            )
            for key, each in written.items()
        )
    if isinstance(written, list | tuple):
        stored = stored if isinstance(stored, list | tuple) else ()
        if injected:
            return all(any(covers(old, new, injected=True) for old in stored) for new in written)
        return len(stored) == len(written) and all(map(covers, stored, written))
    if amounts and isinstance(stored, str | int | float):
        with suppress(QuantityError):
            return to_millis(stored) == to_millis(written)
    return stored is None and not written


def pod_templates(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Everything in plain JSON data that looks like a pod template, or a bare pod spec."""
    if isinstance(value, dict):
        spec = value.get("spec", value)
        if isinstance(spec, dict) and isinstance(spec.get("containers"), list):
            yield path, value
            return
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pod_templates(child, (*path, key))


def same_spec(stored: dict[str, Any], written: dict[str, Any]) -> bool:
    return covers(stored.get("spec"), written.get("spec"))


def same_templates(stored: dict[str, Any], written: dict[str, Any]) -> bool:
    """Reads whole templates, since a new command restarts pods as surely as a new request."""
    old, new = (dict(pod_templates(each)) for each in (stored, written))
    return all(covers(old[path], new[path]) for path in old.keys() & new.keys())


def made_from(pod: schema.Pod, template: schema.PodTemplate) -> bool:
    """For a dump that holds a pod but not its workload. What controllers add is left out."""
    own = [t for t in template.spec.tolerations or () if "node.kubernetes.io/" not in (t.key or "")]
    spec = replace(template.spec, volumes=None, tolerations=tuple(own))
    labels = template.metadata.labels if template.metadata else None
    stored, written = msgspec.to_builtins((pod.spec, spec))
    return covers(pod.metadata.labels, labels) and covers(stored, written, injected=True)
