"""Two replicas under churn and kills on a real API server, judged from its objects alone.

    .venv/bin/python -m benchmarks.soak [--minutes 20] [--seed 1] [--keep FOLDER]

    jobs     ─┐                       ┌─► judge     every revision, in order
    nodes    ─┼─► API server ─► history
    replicas ─┘                       └─► workload and nodes, which react as controllers do

The first leader is left alone for 75% of the time, to show whether its memory grows, while standbys
are killed. Then leaders are killed too. At the end arrivals stop, and all that waits must run.
The seed fixes the jobs and the order of the faults, but not how they interleave. Linux only.
"""
