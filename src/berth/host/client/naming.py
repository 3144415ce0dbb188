"""The name of a job that was given none."""

import os


def default_name(command: str) -> str:
    """Every user sees it, and a command that was quoted whole has its arguments in this word."""
    program = command if os.access(command, os.F_OK) else "".join(command.split()[:1])
    return ("=" not in program and program.rstrip("/").rpartition("/")[2][:64]) or "job"
