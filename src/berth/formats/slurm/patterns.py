"""Slurm's patterns for the names of a job's files."""

import re
from collections.abc import Mapping

_FIELD = re.compile(r"%([0-9]{0,9})([%AaJjNnstux])")
_NO_INDEX = "4294967294"
_MOST_WIDTH = 10


def file_name(pattern: str, variables: Mapping[str, str]) -> str:
    """For the script or the task that has these `SLURM_*` variables."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, step = variables["SLURM_JOB_ID"], variables.get("SLURM_STEP_ID")
    numbers = {
        "A": variables.get("SLURM_ARRAY_JOB_ID", job),
        "a": variables.get("SLURM_ARRAY_TASK_ID", _NO_INDEX),
        "j": job,
        "J": job,
        "n": "0",
        "t": variables.get("SLURM_PROCID", "0"),
    }
    texts = {
        "%": "%",
        "N": variables.get("SLURMD_NODENAME", ""),
        "s": step or "batch",
        "u": variables.get("SLURM_JOB_USER", ""),
        "x": variables.get("SLURM_JOB_NAME", ""),
    }

    def field(found: re.Match[str]) -> str:
        width, letter = min(int(found[1] or 0), _MOST_WIDTH), found[2]
        if letter in texts:
            return texts[letter]
        return numbers[letter].zfill(width) + (f".{step}" if letter == "J" and step else "")

    return _FIELD.sub(field, pattern)
