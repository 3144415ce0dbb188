"""One step of a batch job: a process for each task, within what the job holds."""

import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count, islice
from typing import IO, TypeVar

from berth.cli.common import terminal
from berth.formats.slurm import values
from berth.formats.slurm.options import Option
from berth.formats.slurm.patterns import file_name
from berth.formats.slurm.request import (
    GPU_OPTIONS,
    MEMORY_OPTIONS,
    Options,
    appends,
    exported,
    read_shape,
)
from berth.host.jobs.values import STEP_VARIABLE, TIMED_OUT_STATUS
from berth.host.supervisor.batch import open_output
from berth.machine import processes
from berth.machine.bubblewrap import NOT_EXECUTABLE, NOT_FOUND
from berth.model.words import counted, strerror

T = TypeVar("T")

_SETTLED = ("unbuffered", "overlap", "preserve-env", "quiet", "wait", "cpu-bind", "mpi", "exact")
ONLY_OF_STEPS = (*_SETTLED, "output", "error", "open-mode", "label", "kill-on-bad-exit", "pty")
_OF_THE_JOB = (*MEMORY_OPTIONS, "job-name", "partition", "nodelist", "nice", "overcommit")
_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_KEPT = ("SLURM", "BERTH_", "CUDA_", "HOME", "USER", "LOGNAME")
_GRACE_SECONDS = 10.0
_RETRY_SECONDS = 0.1


def check(options: Options) -> None:
    if options.text("mpi") not in ("", "none"):
        raise options.first("mpi").error("Berth has no PMI; start the ranks with mpirun")
    if options.text("cpu-bind").rpartition(",")[2] not in ("", "no", "none", "cores", "threads"):
        raise options.first("cpu-bind").error("Berth gives each task the next CPUs in order")


def run(options: Options, argv: Sequence[str]) -> int:
    """The highest status of its tasks."""
    check(options)
    if (options.take("nodes", values.least_nodes) or 1) > 1:
        raise options.first("nodes").error("the job has one node")
    with ExitStack() as stack:
        step = _Step(options, stack)
        for name in (*_SETTLED, *_OF_THE_JOB):
            options.flag(name)
        terminal.echo_warnings(options.judge_rest())
        return step.run(argv)


class _Step:
    def __init__(self, options: Options, stack: ExitStack) -> None:
        self._stack, take = stack, options.take
        self._is_one = options.flag("pty")
        self._is_labelled = options.flag("label")
        self._fails_together = take("kill-on-bad-exit", lambda text: text != "0")
        self._limit = take("time", values.time_limit) or float("inf")
        self._folder, self._input = options.text("chdir") or None, options.text("input")
        self._patterns = options.text("output"), options.text("error") or options.text("output")
        restarted = "a" if "SLURM_RESTART_COUNT" in os.environ else "t"
        mode = options.text("open-mode") or os.environ.get("SLURM_OPEN_MODE") or restarted
        self._append = take("open-mode", appends) or mode == "a"
        self._variables = exported(options.text("export"), os.environ, _KEPT)
        self._files: dict[str, int] = {}
        self._copiers: list[threading.Thread] = []
        self._share_out(options)

    def _share_out(self, options: Options) -> None:
        """A step that asks for a part of the job waits until other such steps leave it that."""
        inherited = ["cpus-per-task"] * ("cpus-per-gpu" not in options.given)
        inherited += ["gpus-per-task"] * options.given.keys().isdisjoint(GPU_OPTIONS)
        texts = {it: os.environ.get(f"SLURM_{it.upper().replace('-', '_')}") for it in inherited}
        whole = Options(
            [Option(k, v, "srun") for k, v in texts.items() if v], options.given.values()
        )
        shape = read_shape(whole, 1 if self._is_one else int(os.environ.get("SLURM_NTASKS", "1")))
        options.left = {name: None for name in options.left if name in whole.left}
        cpus = sorted(os.sched_getaffinity(0))
        cards = [*filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))]
        needed = 0 if options.flag("overcommit") else shape.cpus
        for wanted, held, noun in (needed, cpus, "CPU"), (shape.gpus.number, cards, "GPU"):
            if wanted > len(held):
                terminal.fail(f"srun: that needs {counted(wanted, noun)}; the job has {len(held)}")
        has_gpu_option = not whole.given.keys().isdisjoint(GPU_OPTIONS)
        wanted_cards = shape.gpus.number if has_gpu_option else len(cards)
        is_exact = any([options.flag("exact"), options.flag("exclusive")])
        takes_turns = not options.flag("overlap")
        cpus, cards = _claim(
            self._stack,
            (cpus, needed if is_exact and takes_turns else 0),
            (cards, wanted_cards if has_gpu_option and takes_turns else 0),
        )
        self._tasks = 1 if self._is_one else shape.tasks
        is_split = needed and "cpus-per-task" in whole.given
        self._cpus = _parts(cpus, self._tasks) if is_split else [cpus] * self._tasks
        cards = cards[:wanted_cards]
        is_bound = "gpus-per-task" in whole.given and options.text("gpu-bind") != "none"
        is_bound = is_bound and os.environ.get("SLURM_GPU_BIND") != "none"
        self._cards = _parts(cards, self._tasks) if is_bound else [cards] * self._tasks
        if per_gpu := int(
            whole.text("ntasks-per-gpu") or os.environ.get("SLURM_NTASKS_PER_GPU", "0")
        ):
            self._cards = [cards[rank // per_gpu :][:1] for rank in range(self._tasks)]
        number = next(n for n in count() if _hold(self._stack, f"step-{n}"))
        facts = dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), str(self._tasks))
        facts |= dict.fromkeys(("STEP_ID", "STEPID"), str(number))
        facts |= {"STEP_NODELIST": os.environ.get("SLURM_NODELIST", ""), "STEP_NUM_NODES": "1"}
        for name in ("cpus-per-task", "ntasks-per-node"):
            if name in whole.given:
                facts[name.upper().replace("-", "_")] = whole.text(name)
        self._variables |= {f"SLURM_{name}": text for name, text in facts.items()}
        self._variables[STEP_VARIABLE.decode()] = str(os.getpid())

    def run(self, argv: Sequence[str]) -> int:
        # What the supervisor or a terminal sends has reached the tasks already.
        senders = {0, next(processes.ancestors(os.getsid(0)), 0)}
        signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        tasks = []
        try:
            for rank in range(self._tasks):
                tasks.append(self._start(rank, argv))
        except OSError as error:
            for task in tasks:
                task.kill()
            said = f"srun: {error.filename or argv[0]}: {strerror(error)}"
            terminal.echo(terminal.safe(said), err=True)
            is_missing = isinstance(error, FileNotFoundError) and error.filename == argv[0]
            return NOT_FOUND if is_missing else NOT_EXECUTABLE
        for copier in self._copiers:  # Only now: a fork beside threads is not safe.
            copier.start()
        stop_at, stop, is_late = time.monotonic() + self._limit, signal.SIGTERM, False
        while None in (codes := [task.poll() for task in tasks]):
            has_failed = self._fails_together and any(codes) and stop is signal.SIGTERM
            if has_failed or time.monotonic() >= stop_at:
                is_late = is_late or (stop is signal.SIGTERM and not has_failed)
                for task in tasks:
                    task.send_signal(stop)
                stop_at, stop = time.monotonic() + _GRACE_SECONDS, signal.SIGKILL
            left = min(max(stop_at - time.monotonic(), 0), 3600)
            got = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, left)
            if got and got.si_signo != signal.SIGCHLD and got.si_pid not in senders:
                for task in tasks:
                    task.send_signal(got.si_signo)
        for copier in self._copiers:
            copier.join(_GRACE_SECONDS)
        statuses = (
            128 - task.returncode if task.returncode < 0 else task.returncode for task in tasks
        )
        return TIMED_OUT_STATUS if is_late else max(statuses)

    def _start(self, rank: int, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        own = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)}
        variables = self._variables | own | {"CUDA_VISIBLE_DEVICES": ",".join(self._cards[rank])}
        if f"OMP_NUM_THREADS={variables.get('OMP_NUM_THREADS')}" in variables.get(
            "BERTH_DERIVED", ""
        ):
            sharing = self._cpus.count(self._cpus[rank])
            variables["OMP_NUM_THREADS"] = str(max(len(self._cpus[rank]) // sharing, 1))
        streams = [self._file(it, variables) or n for n, it in enumerate(self._patterns, 1)]

        def set_up() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.sched_setaffinity(0, self._cpus[rank])

        source: int | IO[bytes] | None = subprocess.DEVNULL if rank else None
        if self._input not in ("", "all", "0"):
            path = os.devnull if self._input == "none" else file_name(self._input, variables)
            source = self._stack.enter_context(os.fdopen(os.open(path, os.O_RDONLY), "rb"))
        task = subprocess.Popen(
            argv,
            stdin=source,
            stdout=subprocess.PIPE if self._is_labelled else streams[0],
            stderr=subprocess.PIPE if self._is_labelled else streams[1],
            cwd=self._folder,
            env=variables,
            preexec_fn=set_up,
        )
        for pipe, stream in zip((task.stdout, task.stderr), streams, strict=True):
            if pipe:
                arguments = pipe, stream, b"%d: " % rank
                self._copiers.append(threading.Thread(target=_label, args=arguments, daemon=True))
        return task

    def _file(self, pattern: str, variables: dict[str, str]) -> int | None:
        if pattern in ("", "all"):
            return None
        path = os.devnull if pattern == "none" else file_name(pattern, variables)
        if path not in self._files:
            self._files[path] = open_output(os.fsencode(path), self._append)
        return self._files[path]


def _parts(items: list[T], number: int) -> list[list[T]]:
    size = len(items) // number
    return [items[size * rank : size * (rank + 1)] for rank in range(number)]


def _hold(stack: ExitStack, name: str) -> bool:
    """Whether no other step of this job has it. The kernel frees it when this process ends."""
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0berth-{os.environ['BERTH_RUN']}-{name}")
    except OSError:
        holder.close()
        return False
    stack.enter_context(holder)
    return True


def _claim(
    stack: ExitStack, cpus: tuple[list[int], int], cards: tuple[list[str], int]
) -> tuple[list[int], list[str]]:
    """So many of each. Where that is 0, all of them, unclaimed."""

    def free(attempt: ExitStack, kind: str, items: list[T]) -> Iterator[T]:
        return (each for each in items if _hold(attempt, f"{kind}-{each}"))

    while True:
        with ExitStack() as attempt:
            own_cpus = list(islice(free(attempt, "cpu", cpus[0]), cpus[1]))
            own_cards = list(islice(free(attempt, "gpu", cards[0]), cards[1]))
            if (len(own_cpus), len(own_cards)) == (cpus[1], cards[1]):
                stack.push(attempt.pop_all())
                return own_cpus or cpus[0], own_cards or cards[0]
        time.sleep(_RETRY_SECONDS)


def _label(source: IO[bytes], stream: int, label: bytes) -> None:
    with suppress(OSError), source:
        for line in source:
            os.write(stream, label + line)
