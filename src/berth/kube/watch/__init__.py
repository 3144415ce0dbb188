"""Reading a live cluster: watches in, the engine's events out.

view      nodes, namespaces and pods, and whether every watch is current
objects   every other kind, in whichever version the cluster serves
jobs      what a pod inherits from its Job
kueue     what Berth's admission check reads
scope     which pods and nodes are Berth's
"""
