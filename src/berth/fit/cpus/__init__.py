"""Kubelet's answer to a pod, worked out before the pod is bound.

    ledger      which node has what
    reports     the agent's word, which replaces a prediction
    columns     its verdicts in arrays, to screen and rank all nodes at once
    admission   one kubelet and one pod: merge the managers' hints, then let each allocate
    hints       the topology manager's merge
    cpu_manager, device_manager, memory_manager
    picker      which CPUs, given how many; `distribution` spreads them over NUMA nodes

The behaviour is that of Kubernetes 1.34, slips included. `whole_cores` is the ledger of a node
without a kubelet, and shares only the picker.
"""
