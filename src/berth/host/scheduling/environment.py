"""The variables that a job gets on top of its submitter's."""

import socket
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from berth.host.jobs.values import INDEX_REFERENCE, Command, Grant, JobRef, Program
from berth.host.scheduling.gpu_access import GpuAccess
from berth.host.supervisor.messages import RUN_VARIABLE
from berth.model.cpusets import parse_set

PORTS = range(20000, 29000)
"""Below those that the kernel gives to outgoing connections, and torchrun's own default."""

_DERIVED = b"BERTH_DERIVED"
"""Lists what holds for one run alone, so that a job which it submits does not inherit that."""


def with_variables(
    program: Program, ref: JobRef, grant: Grant, gpus: GpuAccess, restarts: int
) -> Program:
    """A manifest's `CUDA_VISIBLE_DEVICES=0` means its own first card, so it too gives way."""
    parents = program.env.get(_DERIVED, b"").split()
    inherited = {k: v for k, v in program.env.items() if b"%b=%b" % (k, v) not in parents}
    port = inherited.get(b"MASTER_PORT", b"%d" % grant.port)
    unless_set = {
        b"OMP_NUM_THREADS": b"%d" % parse_set(grant.cpus).bit_count(),
        b"MASTER_PORT": port,
        b"PET_MASTER_PORT": port,  # torchrun reads its options from PET_*
    }
    always = {
        RUN_VARIABLE: grant.token.encode(),
        b"BERTH_JOB_ID": b"%d" % ref.job,
        b"BERTH_RESTART_COUNT": b"%d" % restarts,
        **gpus.always,
        **gpus.derived,
    }
    derived = {name: text for name, text in unless_set.items() if name not in inherited}
    derived |= gpus.derived
    if ref.task is not None:
        for name in filter(None, (b"BERTH_ARRAY_INDEX", program.index_variable)):
            always[name] = derived[name] = b"%d" % ref.task
    always[_DERIVED] = b" ".join(b"%b=%b" % pair for pair in derived.items())

    def completed(command: Command) -> Command:
        argv = tuple(
            word.replace(INDEX_REFERENCE, b"%d" % (ref.task or 0))
            if place in command.indexed_words
            else word
            for place, word in enumerate(command.argv)
        )
        env = {name: text for name, text in command.env.items() if name not in always}
        return replace(command, argv=argv, env=env)

    stages = tuple(tuple(map(completed, stage)) for stage in program.stages)
    return replace(program, env=derived | inherited | always, stages=stages)


def free_port(taken: Collection[int], seed: int) -> int:
    """One that nothing listens on and that no running job was given, or 0."""
    for step in range(len(PORTS)):
        if (port := PORTS[(seed + step) % len(PORTS)]) not in taken:
            with suppress(OSError), socket.socket() as probe:
                probe.bind(("", port))
                return port
    return 0
