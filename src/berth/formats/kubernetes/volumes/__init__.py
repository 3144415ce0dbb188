"""Persistent volumes, their claims, and the kinds of `storage.k8s.io`."""

GROUP = "storage.k8s.io"

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
ANNOTATIONS = (BIND_COMPLETED, SELECTED_NODE, BETA_CLASS, *DEFAULT_CLASS)
"""Those that planning reads."""
