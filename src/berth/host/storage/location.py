"""Which daemon's folder a command uses. A quick client loads this, so it imports little."""

import os

SHARED_HOME = "/var/lib/berth"
SOCKET, SHARED_MARK = "socket", "shared"


def find() -> str:
    """The one that `BERTH_HOME` names, else the machine's shared one, else the user's own."""
    if named := os.environ.get("BERTH_HOME"):
        return named
    if is_shared(shared := of_machine()):
        return shared
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    # Home folders are often on a file server, and each machine needs its own queue.
    return os.path.join(state, "berth", os.uname().nodename)


def of_machine() -> str:
    return os.environ.get("BERTH_SHARED_HOME") or SHARED_HOME


def is_shared(folder: str) -> bool:
    return os.access(os.path.join(folder, SHARED_MARK), os.F_OK)
