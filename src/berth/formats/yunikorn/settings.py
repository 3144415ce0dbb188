"""The keys beside the queue file in YuniKorn's ConfigMaps, typed, with YuniKorn's defaults."""

from collections.abc import Callable, Mapping
from typing import Any

from berth.formats.kubernetes.names import suggestion
from berth.formats.yunikorn.config_maps import Entry
from berth.formats.yunikorn.report import quoted
from berth.model import go_text
from berth.model.frozen import Value
from berth.model.patterns import Pattern


class AdmissionSettings(Value, frozen=True):
    """The `admissionController.*` keys, which steer the webhook."""

    process_namespaces: tuple[Pattern, ...] = ()
    """Empty means none, where YuniKorn means all: namespaces opt in to Berth."""
    bypass_namespaces: tuple[Pattern, ...] = (Pattern("^kube-system$"),)
    label_namespaces: tuple[Pattern, ...] = ()
    """Empty means all."""
    no_label_namespaces: tuple[Pattern, ...] = ()
    generate_unique_app_id: bool = False
    bypass_auth: bool = False
    trust_controllers: bool = True
    system_users: tuple[Pattern, ...] = (Pattern("^system:serviceaccount:kube-system:"),)
    external_users: tuple[Pattern, ...] = ()
    external_groups: tuple[Pattern, ...] = ()


class Settings(Value, frozen=True):
    """The keys that steer the scheduler, and those of the webhook."""

    cluster_id: str = "mycluster"
    policy_group: str = "queues"
    """The queue file's key is this, with `.yaml`."""
    disable_gang_scheduling: bool = False
    hot_refresh: bool = True
    volume_bind_timeout: float = 600.0
    placeholder_image: str = ""
    admission: AdmissionSettings = AdmissionSettings()


def _patterns(text: str) -> tuple[Pattern, ...]:
    return tuple(Pattern(source) for part in text.split(",") if (source := part.strip()))


_Table = dict[str, tuple[str, Callable[[str], Any]]]

_SERVICE: _Table = {
    "service.clusterId": ("cluster_id", str),
    "service.policyGroup": ("policy_group", str),
    "service.disableGangScheduling": ("disable_gang_scheduling", go_text.boolean),
    "service.enableConfigHotRefresh": ("hot_refresh", go_text.boolean),
    "service.volumeBindTimeout": ("volume_bind_timeout", go_text.seconds),
    "service.placeholderImage": ("placeholder_image", str),
}
_FILTERING = "admissionController.filtering."
_ACCESS = "admissionController.accessControl."
_ADMISSION: _Table = {
    _FILTERING + "processNamespaces": ("process_namespaces", _patterns),
    _FILTERING + "bypassNamespaces": ("bypass_namespaces", _patterns),
    _FILTERING + "labelNamespaces": ("label_namespaces", _patterns),
    _FILTERING + "noLabelNamespaces": ("no_label_namespaces", _patterns),
    _FILTERING + "generateUniqueAppId": ("generate_unique_app_id", go_text.boolean),
    _ACCESS + "bypassAuth": ("bypass_auth", go_text.boolean),
    _ACCESS + "trustControllers": ("trust_controllers", go_text.boolean),
    _ACCESS + "systemUsers": ("system_users", _patterns),
    _ACCESS + "externalUsers": ("external_users", _patterns),
    _ACCESS + "externalGroups": ("external_groups", _patterns),
}
_KNOWN = [*_SERVICE, *_ADMISSION]
_MOST_KEYS_WARNED = 100  # finding a key's line takes a pass over its ConfigMap

# These tune YuniKorn's own processes.
_FOREIGN = (
    "admissionController.webHook.",
    "event.",
    "health.",
    "kubernetes.",
    "log.",
    "service.dispatchTimeout",
    "service.event",
    "service.nodeInstanceTypeNodeLabelKey",
    "service.placeholderFsGroup",
    "service.placeholderRunAs",
    "service.schedulingInterval",
)


def read_settings(entries: Mapping[str, Entry], warnings: list[str]) -> Settings:
    """As in YuniKorn, a bad `service` value is an error, and a bad webhook value the default."""

    def warn(entry: Entry, message: str) -> None:
        report = entry.report()
        report.warn(None, message)
        warnings.extend(report.warnings)

    def values(table: _Table) -> dict[str, Any]:
        found = {}
        for key in sorted(table.keys() & entries.keys()):
            (field, read), entry = table[key], entries[key]
            try:
                found[field] = read(entry.text())
            except ValueError as error:
                problem = f"{quoted(entry.text())} is not valid ({str(error)[:80]})"
                if table is _SERVICE:
                    raise entry.report().error(None, problem) from None
                warn(entry, f"{problem}, so the default applies")
        return found

    settings = Settings(**values(_SERVICE), admission=AdmissionSettings(**values(_ADMISSION)))
    file_key = f"{settings.policy_group}.yaml"
    unused = [key for key in entries if key != file_key and key not in _KNOWN]
    for key in unused[:_MOST_KEYS_WARNED]:
        if key.startswith(_FOREIGN):
            warn(entries[key], "this tunes YuniKorn's own processes, and has no effect on Berth")
        else:
            warn(entries[key], f"this key has no effect{suggestion(key, [file_key, *_KNOWN])}")
    return settings
