"""Names in a quota that no pod can ask for. YuniKorn takes any, and such a bound binds nobody."""

import re

from berth.formats.kubernetes.names import closest, is_domain, is_label_key
from berth.model.claims import quota_name
from berth.model.resources import CPU, MEMORY, PODS, is_accelerator_class

_GPU = "nvidia.com/gpu"
_STANDARD = (MEMORY, PODS, "ephemeral-storage")
_HUGE_PAGES = re.compile(r"hugepages-[1-9][0-9]*(?:[KMGT]i|[kMGT])?")
_QUOTA_PREFIX = re.compile(r"^(?:requests\.|limits\.|count/)")  # ResourceQuota's spelling
_GPU_DOMAINS = {"nvidia": "nvidia.com", "amd": "amd.com"}
_NICKNAMES = {
    **dict.fromkeys(("gpu", "gpus", "gres/gpu"), _GPU),
    **dict.fromkeys(("cpu", "cpus", "core", "cores", "vcore", "vcores", "vcpu", "vcpus"), CPU),
    **dict.fromkeys(("mem", "ram"), MEMORY),
    "hugepages": "hugepages-2Mi",
}


def fault(name: str, cpu: str) -> str | None:
    """What is wrong with a resource's name, where CPUs go by the name `cpu`."""
    if name in (cpu, *_STANDARD) or _HUGE_PAGES.fullmatch(name):
        return None
    if name == CPU:
        return f"pods' CPUs are counted as {cpu}"
    bare = _QUOTA_PREFIX.sub("", name)
    meant = _meant(bare)
    if meant in (None, name) and bare == name and "/" in name and is_label_key(name):
        return None
    meant = cpu if meant == CPU else meant
    if meant or ("/" in bare and is_label_key(bare)):
        return f'it is no resource; did you mean "{meant or bare}"?'
    return f"it is no resource; pods ask for {cpu}, {MEMORY}, or a name such as {_GPU}"


def _meant(name: str) -> str | None:
    lower = name.lower()
    if lower in _NICKNAMES:
        return _NICKNAMES[lower]
    if "/" in name:
        # Anyone may define such a name, so only a slip for a known one is doubted.
        domain, _, rest = lower.partition("/")
        known = f"{_GPU_DOMAINS.get(domain, domain)}/{rest.removesuffix('s')}"
        is_known = known in (_GPU, "amd.com/gpu", "nvidia.com/gpumem")
        return known if is_known else None
    if "." in name and is_domain(name) and is_accelerator_class(name):
        return quota_name(name)
    return closest(name, (*_STANDARD, _GPU, "hugepages-2Mi", "hugepages-1Gi"))
