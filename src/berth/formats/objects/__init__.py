"""One API object as a value of the model, with every system's part of it put together."""
