"""Putting the report together."""

from collections.abc import Iterator, Sequence
from http import HTTPStatus

from berth.formats.kubernetes.version import kubelet_version
from berth.kube.api import Access, ApiError, Client
from berth.kube.doctor import conflicts, rights, systems
from berth.kube.doctor.report import Checkup, Installed
from berth.kube.doctor.survey import Survey, survey


async def check_cluster(access: Access) -> Checkup:
    """With no Berth deployed, it judges the one that the caller would start without flags."""
    async with Client(access) as client:
        cluster = await survey(client)
        berths, missing = rights.schedulers(cluster) or [rights.Scheduler()], []
        unchecked = dict.fromkeys(cluster.unchecked)
        warnings = [f"you may not list {each}, so they were not checked" for each in unchecked]
        for berth in berths:
            try:
                missing += await rights.missing(client, cluster, berth)
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                unchecked["rights"] = None
                warnings.append(f"you may not review the rights of {berth}")
    return Checkup(
        [*_base(cluster, berths), *systems.installed(cluster)],
        missing,
        list(conflicts.conflicts(cluster, berths)),
        list(unchecked),
        [*warnings, *conflicts.doubts(cluster, berths)],
    )


def _base(cluster: Survey, berths: Sequence[rights.Scheduler]) -> Iterator[Installed]:
    minor = min(cluster.version.version.minor, conflicts.NEWEST_TESTED)
    kubelets = sorted({kubelet_version(each.status) for each in cluster.nodes} - {""})
    where = f"kubelets {', '.join(kubelets)}" if kubelets else "the API server"
    yield Installed("Kubernetes", cluster.version.git_version, where, f"the rules of 1.{minor}")
    for berth in berths:
        if berth.program:
            image = berth.program.images[0].rpartition("/")[2].partition("@")[0]
            role = f"it answers to {', '.join(berth.names)}" if berth.names else "it is a shadow"
            yield Installed("Berth", image.partition(":")[2] or None, str(berth), role)
