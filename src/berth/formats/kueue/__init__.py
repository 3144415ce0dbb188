"""Kueue's objects, `v1beta1` and `v1beta2`, as the values of `berth.queues.kueue`.

    shapes ─┬─► setup (queues, flavors, checks) ─► Setup
            ├─► workloads ─► requests ───────────► Workload
            └─► configuration ───────────────────► Configuration

This module has only names, so that input without Kueue's objects loads none of the others.
"""

GROUP = "kueue.x-k8s.io"
CONFIGURATION = "config." + GROUP, "Configuration"
CONFIG_MAP, CONFIG_KEY = "kueue-manager-config", "controller_manager_config.yaml"

QUEUE_NAME = GROUP + "/queue-name"
PRIORITY_CLASS = GROUP + "/priority-class"
POD_SET = GROUP + "/podset"
WORKLOAD = GROUP + "/workload"
PREBUILT_WORKLOAD = GROUP + "/prebuilt-workload-name"
POD_GROUP = GROUP + "/pod-group-name"
POD_GROUP_SIZE = GROUP + "/pod-group-total-count"
FAST_ADMISSION = GROUP + "/pod-group-fast-admission"
ROLE_HASH = GROUP + "/role-hash"
MIN_PARALLELISM = GROUP + "/job-min-parallelism"
GATED_BY = GROUP + "/admission-gated-by"
REPLACES_SLICE = GROUP + "/workload-slice-replacement-for"
ADMISSION_GATE, TOPOLOGY_GATE = GROUP + "/admission", GROUP + "/topology"

ANNOTATIONS = (
    *(WORKLOAD, PREBUILT_WORKLOAD, POD_GROUP, POD_GROUP_SIZE, FAST_ADMISSION, ROLE_HASH),
    *(MIN_PARALLELISM, GATED_BY, REPLACES_SLICE),
)
"""Those that admission reads."""
