"""How a message quotes an error of the operating system."""


def strerror(error: OSError) -> str:
    """For the middle of a sentence, and without the number and the path."""
    return (error.strerror or str(error)).lower()
