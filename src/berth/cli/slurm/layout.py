"""How a step's tasks divide the job's CPUs and cards, among themselves and with other steps."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, islice
from typing import NamedTuple, TypeVar

from berth.cli.common import host, terminal
from berth.formats.slurm import values
from berth.formats.slurm.options import Option
from berth.formats.slurm.request import GPU_OPTIONS, Options, read_shape
from berth.host.jobs.values import STEP_VARIABLE
from berth.model.words import counted

T = TypeVar("T")

_RETRY_SECONDS = 0.1
_QUIET_ATTEMPTS = 50


class Layout(NamedTuple):
    """By task, what it is given."""

    cpus: list[list[int]]
    cards: list[list[str]]
    variables: dict[str, str]
    """Of all."""


def lay_out(options: Options, stack: ExitStack) -> Layout:
    """A step that asks for a part of the job waits for that, and holds it until `stack` closes."""
    is_one, whole = options.flag("pty"), _with_inherited(options)
    shape = read_shape(whole, 1 if is_one else _of_job("ntasks") or 1)
    options.left = {name: None for name in options.left if name in whole.left}
    cpus = sorted(os.sched_getaffinity(0))
    cards = [*filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))]
    needed = 0 if options.flag("overcommit") else shape.cpus
    for wanted, held, noun in (needed, cpus, "CPU"), (shape.gpus.number, cards, "GPU"):
        if wanted > len(held):
            terminal.fail(f"srun: that needs {counted(wanted, noun)}; the job has {len(held)}")
    asks_for_cards = not whole.given.keys().isdisjoint(GPU_OPTIONS)
    is_exact = any([options.flag("exact"), options.flag("exclusive")])
    # A step within a step would wait for what its own parent holds.
    if not (options.flag("overlap") or STEP_VARIABLE in os.environb):
        cpus, cards = _claim(stack, cpus, needed * is_exact, cards, shape.gpus.number)
    cards, tasks = (
        cards[: shape.gpus.number] if asks_for_cards else cards,
        1 if is_one else shape.tasks,
    )
    is_bound = "none" not in (options.text("gpu-bind"), os.environ.get("SLURM_GPU_BIND"))
    per_gpu = whole.take("ntasks-per-gpu", values.count) or _of_job("ntasks-per-gpu")
    if is_bound and per_gpu and cards:
        own_cards = [[cards[rank // per_gpu % len(cards)]] for rank in range(tasks)]
    else:
        own_cards = _divided(cards, tasks, is_bound and "gpus-per-task" in whole.given)
    variables = {_variable(name): str(tasks) for name in ("ntasks", "nprocs", "step-num-tasks")}
    for name in whole.given.keys() & {"cpus-per-task", "ntasks-per-node"}:
        variables[_variable(name)] = whole.text(name)
    own_cpus = _divided(cpus, tasks, bool(needed) and "cpus-per-task" in whole.given)
    return Layout(own_cpus, own_cards, variables)


def _variable(name: str) -> str:
    return f"SLURM_{name.upper().replace('-', '_')}"


def _of_job(name: str) -> int | None:
    option = Option(name, os.environ.get(_variable(name), ""), f"${_variable(name)}")
    return Options([option]).take(name, values.count)


def _with_inherited(options: Options) -> Options:
    names = ["cpus-per-task"]
    if options.given.keys().isdisjoint(GPU_OPTIONS):
        names.append("gpus-per-task")
    inherited = [Option(it, os.environ.get(_variable(it), ""), f"${_variable(it)}") for it in names]
    return Options(inherited, options.given.values())


def _divided(items: list[T], tasks: int, is_divided: bool) -> list[list[T]]:
    size = len(items) // tasks
    return [items[size * n : size * (n + 1)] if is_divided else items for n in range(tasks)]


def _claim(
    stack: ExitStack, cpus: list[int], cpu_count: int, cards: list[str], card_count: int
) -> tuple[list[int], list[str]]:
    """So many of each. Where that is 0, all of them, unclaimed."""
    for attempts in count():
        with ExitStack() as attempt:
            own_cpus = list(islice(_free(attempt, "cpu", cpus), cpu_count))
            own_cards = list(islice(_free(attempt, "gpu", cards), card_count))
            if (len(own_cpus), len(own_cards)) == (cpu_count, card_count):
                stack.push(attempt.pop_all())
                break
        if attempts == _QUIET_ATTEMPTS:
            host.tell("this step waits for the job's other steps; with --overlap it would not")
        time.sleep(_RETRY_SECONDS)
    return own_cpus or cpus, own_cards or cards


def _free(stack: ExitStack, kind: str, items: list[T]) -> Iterator[T]:
    """Each is held by a socket's name, which the kernel frees however this process ends."""
    for item in items:
        holder = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            holder.bind(f"\0berth-{os.environ['BERTH_RUN']}-{kind}-{item}")
        except OSError:
            continue
        yield item
