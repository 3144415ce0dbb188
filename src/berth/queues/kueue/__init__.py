"""Kueue's admission: which whole workloads get quota, in which flavors, and at whose cost.

Kueue decides before any scheduler sees a pod, so this is a step ahead of the engine, and no
`QueuePolicy`. It follows Kueue 0.19 with its default feature gates.

    verdicts ─► admission ─► cycles ─► order, pending ─► flavors ─► preemption, fair_preemption
       └─► shortage, fixes, doubts                          └─► asks        └─► shares ─► tree
"""
