"""The engine, run on a live cluster.

    watches ─► kube.watch ─► driver ⇄ engine
                               ├─ Placed ─► kube.bind
                               ├─ Refused, Nominated, Terminate ─► conditions, autoscalers/
                               ├─ Evict ─► evictor
                               ├─ GangChanged ─► gangs/, kueue/, autoscalers/
                               └─ Solve ─► solver

Only watches tell the engine what the cluster holds; a write's reply never does. `service` runs
one driver for each term as leader, or `shadow`, which has no writers, in its place.
"""
