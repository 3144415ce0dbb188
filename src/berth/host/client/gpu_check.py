"""`berth doctor --gpus`: small real jobs take each way to a card, and what they find is judged."""

import os
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from berth.host.client.connection import Client
from berth.host.client.session import read_log
from berth.host.ipc import protocol
from berth.host.ipc.protocol import Device, JobRow
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import (
    CallerContext,
    Command,
    HostError,
    JobRef,
    JobSpec,
    NewJob,
    ResourceRequest,
    new_token,
)
from berth.machine.gpu_probe import WORKING_MIB, Probe
from berth.machine.mps import NO_PIPES
from berth.machine.nvml_survey import survey
from berth.model.answers import Result, in_words
from berth.model.words import clipped

WORK_SECONDS = 3.0
PATIENCE_SECONDS = 30.0
"""For a job to start, once none of the others runs."""
_POLL_SECONDS = 0.2
_TIME_LIMIT = 120.0
_SHARE_MIB = 1024
_FACTS = "machine", "gpus", "devices", "shares", "logout"

Verdict = Literal["ok", "failed", "skipped"]


class Check(msgspec.Struct, frozen=True):
    """One thing that was tried."""

    subject: str
    name: str
    result: Verdict
    message: str


class GpuReport(Result, frozen=True):
    """What was found and tried, without who holds the cards."""

    facts: dict[str, str]
    devices: list[Device]
    nvml: list[str]
    checks: list[Check]
    warnings: tuple[str, ...]


class _Trial(NamedTuple):
    subject: str
    gpus: int
    share: int = 0


def check_gpus(client: Client) -> GpuReport:
    status = client.ask(protocol.GetStatus(), protocol.Status)
    free = [each for each in status.devices if each.state == "free"]
    whole = [each for each in free if not each.uuid.startswith("MIG-")]
    # These start together, and so on different cards.
    first = [_Trial("one card", 1)] * len(free)
    second = [_Trial("no card", 0)] * bool(status.devices)
    second += [_Trial("all free cards", len(whole))] * (len(whole) > 1)
    checks, tried = [], set[int]()
    # A share would go beside whatever else is on a card, and then tries to exceed itself.
    if any(each.state in ("busy", "shared") for each in status.devices):
        checks.append(Check("a share", "run", "skipped", "a card is in use by others"))
    elif any(each.free > 3 * _SHARE_MIB for each in free):
        second.append(_Trial("a share", 1, _SHARE_MIB))
    for trials in (first, second):
        for trial, row, found in _run(client, trials):
            cards = ",".join(map(str, row.gpu_indices)) if row else ""
            subject = trial.subject + (f" (GPU {cards})" if cards else "")
            checks += [Check(subject, *it) for it in _judge(trial, row, found, status.facts)]
            tried.update(row.gpu_indices if row else ())
    for card in (each for each in status.devices if each.index not in tried):
        is_broken = card.state.startswith("unusable")
        why = "no job got it" if card.state == "free" else card.state
        checks.append(Check(f"GPU {card.index}", "use", "failed" if is_broken else "skipped", why))
    if not status.devices:
        checks.append(Check("cards", "found", "failed", f"none: {status.facts['gpus']}"))
    facts = {
        "berth": f"{version('berth')}, Python {platform.python_version()}",
        "system": f"{platform.platform()}; nvidia-ml-py {version('nvidia-ml-py')}",
        "daemon": status.facts["daemon"].partition(",")[0],
        **{name: status.facts[name] for name in _FACTS},
    }
    devices = [replace(each, holders=[]) for each in status.devices]
    return GpuReport(facts, devices, survey(), checks, status.warnings)


def _run(
    client: Client, trials: Sequence[_Trial]
) -> Iterator[tuple[_Trial, JobRow | None, Probe | str]]:
    """Each with its job and what that found, or else why there is nothing."""
    refs: list[tuple[_Trial, JobRef]] = []
    try:
        for trial in trials:
            try:
                request = protocol.Submit(new_token(), (_job(trial),))
                refs.append((trial, JobRef(client.ask(request, protocol.Accepted).jobs[0])))
            except HostError as error:
                yield trial, None, str(error)
        rows = _await(client, [ref for _, ref in refs])
    finally:
        if refs:
            client.ask(protocol.Cancel(Selection.of(*(ref for _, ref in refs))), protocol.Done)
    for (trial, ref), row in zip(refs, rows, strict=True):
        if row.started is None:
            yield trial, None, f"it did not start: {in_words(row.reasons)}"
            continue
        output = b"".join(read_log(client, ref, follow=False)).decode(errors="replace").strip()
        last = output.rpartition("\n")[2]
        try:
            yield trial, row, msgspec.json.decode(last, type=Probe)
        except msgspec.DecodeError:
            yield trial, row, clipped(f"{row.state}: {row.message or last}", 300)


def _job(trial: _Trial) -> NewJob:
    words = sys.executable, "-P", "-m", "berth.machine.gpu_probe", WORK_SECONDS, trial.share
    command = Command(tuple(os.fsencode(str(word)) for word in words), b"/")
    resources = ResourceRequest(
        1, (256 + 384 * trial.gpus) << 20, trial.gpus, trial.share, _TIME_LIMIT
    )
    return NewJob(JobSpec("doctor", resources), CallerContext.here().program(((command,),)))


def _await(client: Client, refs: Sequence[JobRef]) -> list[JobRow]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        client.ask(protocol.GetStatus(), protocol.Status)  # Each is a reading of the cards.
        rows = [client.ask(protocol.Explain(ref), protocol.JobDetails).jobs[0] for ref in refs]
        if any(row.started and not row.ended for row in rows):
            deadline = time.monotonic() + PATIENCE_SECONDS
        if all(row.ended for row in rows) or time.monotonic() > deadline:
            return rows
        time.sleep(_POLL_SECONDS)


def _judge(
    trial: _Trial, row: JobRow | None, found: Probe | str, facts: dict[str, str]
) -> Iterator[tuple[str, Verdict, str]]:
    if row is None or isinstance(found, str):
        yield "run", "failed" if row else "skipped", str(found)
        return
    if not facts["devices"].startswith("enforced"):
        yield "files", "skipped", "only the shared daemon keeps a job from other cards"
    else:
        opened, refused = (" ".join(each) or "none" for each in (found.opened, found.refused))
        is_right = len(found.opened) == trial.gpus
        yield "files", _verdict(is_right), f"it can open {opened}, and is refused {refused}"
    if not found.has_cuda:
        yield "CUDA", "skipped", "libcuda.so.1 is not installed"
        return
    # Without a card, CUDA's own way to say so is an error.
    error = "" if not trial.gpus and "NO_DEVICE" in found.error else found.error
    is_right = sorted(found.seen) == sorted(each.partition("-")[2] for each in found.granted)
    seen = f"with CUDA_VISIBLE_DEVICES={found.visible} it sees"
    if not (is_right or error):
        error = f"{seen} {', '.join(found.seen) or 'none'}; its own: {', '.join(found.granted)}"
    good = "just its own, and a kernel gives right results" if trial.gpus else "no card"
    yield "CUDA", _verdict(not error), error or f"{seen} {good}"
    if trial.gpus and not error:
        yield from _judge_use(row)
    if trial.share and not error:
        has_mps = facts["shares"].startswith("enforced") and found.pipes != NO_PIPES
        yield "limit", *_judge_limit(row, found, has_mps)


def _judge_use(row: JobRow) -> Iterator[tuple[str, Verdict, str]]:
    uses = row.used.gpus if row.used else ()
    sizes = [each.memory for each in uses if each.memory is not None]
    rates = [each.utilisation for each in uses if each.utilisation is not None]
    if not uses:
        yield "memory", "failed", "the daemon took no reading"
    elif sizes:
        said = ", ".join(f"{each:,}" for each in sizes)
        yield "memory", _verdict(min(sizes) >= WORKING_MIB), f"seen to use {said} MiB"
    else:
        yield "memory", "skipped", "NVML does not say"
    if rates:
        said = ", ".join(f"{each:.0%}" for each in rates)
        yield "utilisation", _verdict(min(rates) > 0), f"seen busy {said} of the time"
    else:
        yield "utilisation", "skipped", "NVML does not say"


def _judge_limit(row: JobRow, found: Probe, has_mps: bool) -> tuple[Verdict, str]:
    if has_mps:
        did = "allowed" if found.got_more else "refused"
        return _verdict(not found.got_more), f"MPS {did} more than its share"
    if not found.got_more:
        return "skipped", "the card had no more memory to give"
    if row.used and all(each.memory is None for each in row.used.gpus):
        return "skipped", "NVML does not say how much it took"
    is_reported = "its share is" in row.message
    return _verdict(is_reported), f"its excess was {'' if is_reported else 'not '}reported"


def _verdict(is_right: bool) -> Verdict:
    return "ok" if is_right else "failed"
