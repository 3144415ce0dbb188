"""Questions about an engine that change nothing: why, when, how many more, and what if."""
