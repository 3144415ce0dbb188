"""The machine's control daemon of NVIDIA's Multi-Process Service, if one runs.

A CUDA program becomes its client unasked, if it finds the daemon's pipes.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

PIPES_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
NO_PIPES = "/nonexistent"
"""A program that finds no control daemon runs without MPS."""
SERVER = "nvidia-cuda-mps-server"
_CONTROL = "nvidia-cuda-mps-control"
_DEFAULT_PIPES = "/tmp/nvidia-mps"
_MULTIUSER = "multiuser-server"


class Mps(NamedTuple):
    """A running control daemon."""

    pipes: str
    owner: int
    is_multiuser: bool = False

    def serves(self, uid: int) -> bool:
        """Only root's can start a server for another user."""
        return self.owner in (0, uid)

    @property
    def takes_turns(self) -> bool:
        """A second user's client blocks until all of the first user's have ended."""
        return self.owner == 0 and not self.is_multiuser


def find() -> Mps | None:
    pipes = os.environ.get(PIPES_VARIABLE) or _DEFAULT_PIPES
    with suppress(OSError, ValueError, OverflowError, psutil.Error):
        # Anyone may have made this file, so it is not waited for, and speaks only for its owner.
        path = Path(pipes, f"{_CONTROL}.pid")
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", 0) as file:
            owner, process = os.fstat(file.fileno()).st_uid, psutil.Process(int(file.read(32) or 0))
        program, *flags = process.cmdline()
        if Path(program).name == _CONTROL and process.uids().real == owner:
            return Mps(pipes, owner, any(flag.lstrip("-") == _MULTIUSER for flag in flags))
    return None
