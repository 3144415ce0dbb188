"""The makers of shareable cards, one row each, as HAMi's chart configures them by default."""

from typing import Literal

from berth.model.frozen import Value


class LockKind(Value, frozen=True):
    """A node annotation that a scheduler sets before a bind, and that a device plugin removes."""

    key: str
    expiry: float
    """Seconds."""
    names_owner: bool


SHARED_LOCK = LockKind("hami.io/mutex.lock", 300, names_owner=True)
DSMLU_LOCK = LockKind("cambricon.com/dsmlu.lock", 120, names_owner=False)
LOCKS = (SHARED_LOCK, DSMLU_LOCK)


class FilterKeys(Value, frozen=True):
    """The pod annotations that narrow the choice of cards. Empty where the vendor has none."""

    ids: str = ""
    not_ids: str = ""
    models: str = ""
    not_models: str = ""
    modes: str = ""
    one_numa: str = ""


class Slicing(Value, frozen=True):
    """The fixed sizes in which a card is split, unless it is shared in software."""

    templates: tuple[tuple[int, str], ...]
    """MiB and name, smallest first."""
    whole: int
    """The MiB that a request above every template gets."""
    capacity: int
    """The most MiB that may be asked for."""
    soft: bool = False
    """Whether a node that does not say otherwise can share in software."""

    def round_up(self, memory: int) -> tuple[int, str]:
        return next((each for each in self.templates if memory <= each[0]), (self.whole, ""))


class Vendor(Value, frozen=True):
    """One maker's resource names, annotations and rules."""

    word: str
    """Its name in pod annotations' values, and in messages."""
    stem: str
    """Its name in their keys."""

    # Resource names. All but the count are per card.
    count: str
    memory: str = ""
    percentage: str = ""
    cores: str = ""
    priority: str = ""
    advertises: Literal["count", "amounts"] = "count"
    """Which of them its plugin offers to kubelet. No node lists the others."""

    memory_unit: int = 1
    """MiB."""
    compute_units: bool = False
    """Cores are asked for in percent, but registered and recorded as a number of units."""
    default_count: int = 0
    default_memory: int = 0
    """MiB; 0 for the whole card."""
    default_cores: int = 0
    whole_is_exclusive: bool = False
    """Asking for all the memory, and not saying how many cores, is asking for them all."""

    register: str = ""
    """The node annotation that lists the cards. Without one, they follow from node capacity."""
    links: str = ""
    handshake: str = ""
    lock: LockKind = SHARED_LOCK
    unlocks_blindly: bool = False
    """Its plugin removes the lock without looking whose it is."""
    filters: FilterKeys = FilterKeys()
    dialect: Literal["", "dsmlu", "vnpu"] = ""
    """The private annotations that its plugin reads beside the common ones."""

    slicing: Slicing | None = None
    paired: bool = False
    """Cards 2n and 2n + 1 are one module, and are handed out together."""
    one_container: bool = False
    """Its plugin fails a pod in which a second container asks."""

    # What the webhook adds.
    runtime_class: str = ""
    core_policy: str = ""
    hiding: tuple[str, str] | None = None
    """The variable and value that hide all cards from a container that asks for none."""

    @property
    def resources(self) -> tuple[str, ...]:
        names = self.count, self.memory, self.percentage, self.cores, self.priority
        return tuple(filter(None, names))

    @property
    def advertised(self) -> tuple[str, ...]:
        return (self.count,) if self.advertises == "count" else (self.memory, self.cores)


NVIDIA = Vendor(
    "NVIDIA",
    "vgpu",
    count="nvidia.com/gpu",
    memory="nvidia.com/gpumem",
    percentage="nvidia.com/gpumem-percentage",
    cores="nvidia.com/gpucores",
    priority="nvidia.com/priority",
    default_count=1,
    whole_is_exclusive=True,
    register="hami.io/node-nvidia-register",
    links="hami.io/node-nvidia-score",
    handshake="hami.io/node-handshake",
    filters=FilterKeys(
        "nvidia.com/use-gpuuuid",
        "nvidia.com/nouse-gpuuuid",
        "nvidia.com/use-gputype",
        "nvidia.com/nouse-gputype",
        "nvidia.com/vgpu-mode",
        "nvidia.com/numa-bind",
    ),
)
CAMBRICON = Vendor(
    "MLU",
    "cambricon-mlu",
    count="cambricon.com/vmlu",
    memory="cambricon.com/mlu.smlu.vmemory",
    cores="cambricon.com/mlu.smlu.vcore",
    advertises="amounts",
    memory_unit=256,
    default_cores=100,
    lock=DSMLU_LOCK,
    unlocks_blindly=True,
    filters=FilterKeys("cambricon.com/use-gpuuuid", "cambricon.com/nouse-gpuuuid"),
    dialect="dsmlu",
    one_container=True,
)
HYGON = Vendor(
    "DCU",
    "dcu",
    count="hygon.com/dcunum",
    memory="hygon.com/dcumem",
    cores="hygon.com/dcucores",
    default_cores=100,
    register="hami.io/node-dcu-register",
    handshake="hami.io/node-handshake-dcu",
    filters=FilterKeys(
        "hygon.com/use-gpuuuid",
        "hygon.com/nouse-gpuuuid",
        "hygon.com/use-dcutype",
        "hygon.com/nouse-dcutype",
    ),
)
AMD = Vendor(
    "AMD",
    "amd",
    count="amd.com/gpu",
    memory="amd.com/gpumem",
    cores="amd.com/gpucores",
    compute_units=True,
    default_cores=100,
    register="hami.io/node-amd-register",
    filters=FilterKeys(
        "amd.com/use-gpu-uuid",
        "amd.com/nouse-gpu-uuid",
        "amd.com/use-gputype",
        "amd.com/nouse-gputype",
    ),
)
BIREN = Vendor(
    "Biren",
    "Biren",
    count="birentech.com/gpu",
    register="hami.io/node-biren-register",
    handshake="hami.io/node-handshake-biren",
    unlocks_blindly=True,
    filters=FilterKeys("birentech.com/use-gpuuuid", "birentech.com/nouse-gpuuuid"),
)


def ascend(word: str, slicing: Slicing, *, paired: bool = False) -> Vendor:
    """Each of Ascend's chips is a vendor of its own."""
    return Vendor(
        word,
        word,
        count=f"huawei.com/{word}",
        memory=f"huawei.com/{word}-memory",
        cores=f"huawei.com/{word}-core",
        register=f"hami.io/node-register-{word}",
        handshake=f"hami.io/node-handshake-{word}",
        filters=FilterKeys(f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid"),
        dialect="vnpu",
        slicing=slicing,
        paired=paired,
    )


def _slicing(whole: int, capacity: int = 0, **templates: int) -> Slicing:
    sizes = tuple((memory, name) for name, memory in templates.items())
    return Slicing(sizes, whole, capacity or whole)


_QUARTERS_OF_64G = _slicing(65536, vir05_1c_16g=16384, vir10_3c_32g=32768)

VENDORS = (
    NVIDIA,
    CAMBRICON,
    HYGON,
    AMD,
    BIREN,
    ascend("Ascend910A", _slicing(32768, vir02=2184, vir04=4369, vir08=8738, vir16=17476)),
    ascend(
        "Ascend910B2", _slicing(65536, vir03_1c_8g=8192, vir06_1c_16g=16384, vir12_3c_32g=32768)
    ),
    ascend("Ascend910B3", _QUARTERS_OF_64G),
    ascend("Ascend910B4", _slicing(32768, vir05_1c_8g=8192, vir10_3c_16g=16384)),
    ascend("Ascend910B4-1", _QUARTERS_OF_64G),
    ascend("Ascend910C", _QUARTERS_OF_64G, paired=True),
    ascend("Ascend310P", _slicing(21527, 24576, vir01=3072, vir02=6144, vir04=12288)),
)
