"""The features that a pod needs its node to declare, under the names that kubelet gives them."""

from collections.abc import Iterator

from berth.formats.kubernetes import schema


def needed_features(spec: schema.PodSpec) -> Iterator[str]:
    containers = spec.every_container
    rules = (rule for each in containers for rule in each.restart_policy_rules or ())
    if any(rule.action == "RestartAllContainers" for rule in rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for each in containers for mount in each.volume_mounts or ()):
        yield "VolumeBindMountOptions"
