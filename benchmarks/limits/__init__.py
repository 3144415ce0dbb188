"""Each limit just under and just past it, and each reader at its usual size and at ten times that.

    python -m benchmarks.limits [limits|growth] [--only PATTERN]

Every try is a process of its own, with a cap on memory and on time. It first reads a tiny input, so
that imports count for neither. Whatever `plan` reads is also planned. It exits with 1 if a limit is
not where the docs say, if a refusal is slow, or if ten times the input costs over 20 times
as much. Each module has the `LIMITS` and the `GROWTH` of one part of that page.
"""
