"""The kinds of `resource.k8s.io`, in `v1` and in both betas."""

GROUP = "resource.k8s.io"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
"""The annotation on a claim that a scheduler has made for a pod's extended resources."""
