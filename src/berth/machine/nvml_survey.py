"""How NVML answers each call that Berth makes, card by card, for a bug report."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pynvml  # type: ignore[import-untyped]

from berth.machine.nvml_links import REFUSALS, ask

_CALLS: dict[str, tuple[object, ...]] = {
    "UUID": (),
    "Name": (),
    "PciInfo": (),
    "MinorNumber": (),
    "MigMode": (),
    "ComputeMode": (),
    "MemoryInfo": (),
    "UtilizationRates": (),
    "ProcessUtilization": (0,),
    "ComputeRunningProcesses": (),
    "GraphicsRunningProcesses": (),
    "MPSComputeRunningProcesses": (),
    "NvLinkState": (0,),
}
_VALUES = "UUID", "MinorNumber", "MigMode", "ComputeMode"


def survey() -> list[str]:
    """A line for each card and instance. It names no process."""
    try:
        pynvml.nvmlInit()
        try:
            return [line for index in range(pynvml.nvmlDeviceGetCount()) for line in _card(index)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return [str(error)]


def _card(index: int) -> Iterator[str]:
    try:
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        yield f"card {index}: {error}"
        return
    yield f"card {index}: {_answers(card)}"
    for place in range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0):
        if instance := ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place):
            yield f"card {index}, instance {place}: {_answers(instance)}"


def _answers(handle: Any) -> str:
    values, refused = [], defaultdict(list)
    for name, arguments in _CALLS.items():
        try:
            answer = getattr(pynvml, f"nvmlDeviceGet{name}")(handle, *arguments)
        except REFUSALS as error:
            refused[str(error)].append(name)
        else:
            values += [f"{name} {answer}"] if name in _VALUES else []
    refusals = (f"{error}: {', '.join(names)}" for error, names in refused.items())
    return "; ".join(filter(None, (", ".join(values), *refusals)))
