"""Programs with the names of Slurm's commands, which call this installation."""

import os
import shlex
import sys
from pathlib import Path

NAMES = ("sbatch", "srun", "squeue", "scancel", "sacct", "scontrol")
_START = "#!/bin/sh\n# Written by Berth.\n"


def is_shim(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) == _START.encode()


def write(folder: Path, home: Path | None = None) -> None:
    """With `home`, they go to that daemon, whatever variables their caller has."""
    setting = f"BERTH_HOME={shlex.quote(str(home))} " if home else ""
    for name in NAMES:
        line = f'{setting}exec {shlex.quote(sys.executable)} -P -m berth.cli.slurm {name} "$@"\n'
        (new := folder / f".{name}.new").write_bytes(os.fsencode(_START + line))
        new.chmod(0o755)
        new.replace(folder / name)  # A job may be running the old one.
