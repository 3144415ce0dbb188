"""A process's exit status, in words."""

import signal

_SHELL = {126: "the command cannot be executed", 127: "the command was not found"}
_SIGNALS = {128 + each.value: each for each in signal.Signals}


def describe_exit(status: int) -> str:
    """By the shells' convention, which a program is free not to follow."""
    cause = _SHELL.get(status)
    if killer := _SIGNALS.get(status):
        name = (signal.strsignal(killer) or "").lower()
        cause = f"killed by {killer.name}" + f", {name}" * (name not in ("", "killed"))
    return f"exit status {status}" + f" ({cause})" * bool(cause)
