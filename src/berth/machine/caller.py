"""What this process would hand down to a job. A quick client loads it, so it imports little."""

import os
import resource
from contextlib import suppress

LIMITS = {number for name, number in vars(resource).items() if name.startswith("RLIMIT_")}


def variables() -> dict[bytes, bytes]:
    """As this process was given them: in the C locale, Python sets `LC_CTYPE` for itself."""
    found, name = dict(os.environb), b"LC_CTYPE"
    given = b""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:  # Not after a change of user.
        given = file.read()
    if given:
        found.pop(name, None)
        pairs = (entry.partition(b"=") for entry in given.split(b"\0"))
        found |= {key: value for key, _, value in pairs if key == name}
    return found


def soft_limits() -> dict[int, int]:
    return {number: resource.getrlimit(number)[0] for number in LIMITS}


def umask() -> int:
    os.umask(mask := os.umask(0))
    return mask
