"""Grammar for messages, and how they quote an error of the operating system."""

from collections.abc import Sequence


def plural(number: int, noun: str) -> str:
    return noun if number == 1 else f"{noun}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {plural(number, noun)}"


def and_more(others: int) -> str:
    """What follows the first names of a list that is cut short."""
    return f" and {others:,} more" if others > 0 else ""


def first_few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + and_more(len(names) - most)


def clipped(text: str, size: int) -> str:
    """At most `size` bytes of it."""
    encoded = text.encode()
    return text if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."


def strerror(error: OSError) -> str:
    """For the middle of a sentence, and without the number and the path."""
    return (error.strerror or str(error)).lower()
