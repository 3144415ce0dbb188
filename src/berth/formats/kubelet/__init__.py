"""What kubelet's managers need to know: a node's annotations and rules, a pod's containers."""
