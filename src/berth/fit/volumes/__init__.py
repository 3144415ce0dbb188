"""Persistent volumes, as one ledger.

`bindings` finds where each claim's data is or will be, from the objects and the grants. It keeps
`supply`, each storage class's free volumes and capacity, and `limits`, each node's attached disks.
`reach` turns a volume's affinity and zones into nodes, and `capacity` counts for gangs and victims.
"""
