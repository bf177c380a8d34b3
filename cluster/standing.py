"""Deployments that outlive the command that started them: `up`, `status` and `down`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from segrank.cluster import records
from segrank.cluster.config import VERSION, Cluster, Spec, check_version
from segrank.cluster.deployment import attach, local_record, shut_down
from segrank.cluster.exporter import check_exposure
from segrank.cluster.head import start_head
from segrank.cluster.visibility import Evidence, evidence_in
from segrank.ranking.errors import InvalidRequest

_STATUS_TIMEOUT_S = 30.0


class Outcome(NamedTuple):
    """`moved` counts the segments that changed hands, and is None if the deployment is new."""

    status: dict[str, Any]
    moved: int | None


def up(config: Cluster) -> Outcome:
    """Start a deployment, or bring a running one to the configured workers and replicas."""
    config = config.checked()
    if config.metrics_port:
        check_exposure(config.metrics_host)
    with evidence_in(config.data) as evidence:
        if config.address is None or local_record(config.address, config.name):
            with records.locked(config.name):
                moved = _up_here(config, evidence)
            return Outcome(status("auto", config.name), moved)
        with _joined(config.address):
            moved = _up_on_ray(config, evidence)
            return Outcome(status(config.address, config.name), moved)


def status(address: str, name: str) -> dict[str, Any]:
    with closing(attach(address, name)) as deployment:
        report: dict[str, Any] = deployment.ask("deployment", {}, _STATUS_TIMEOUT_S)
    return report


def down(address: str, name: str) -> None:
    """Remove the deployment's actors, and its Ray head if `up` started one. The data stays."""
    record = records.read(name)
    if record and address in ("auto", record.head.address):
        with records.locked(name):
            shut_down(record.head)
            record.head.stop()
            records.delete(name)
        return
    with _joined(address):
        from segrank.cluster import launch, registry

        launch.destroy(launch.lookup(name)["id"])
        registry.delete(name)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    from segrank.cluster.runtime import Membership

    membership = Membership(address)
    try:
        yield
    finally:
        membership.leave()


def _reconfigure(address: str, config: Cluster, evidence: Evidence) -> int:
    with closing(attach(address, config.name)) as deployment:
        arguments = {"config": config.model_dump(), "evidence": evidence}
        moved: int = deployment.ask("reconfigure", arguments, 2 * config.startup_timeout_s)
        deployment.ask("check", {"evidence": evidence}, config.startup_timeout_s)
    return moved


def _up_here(config: Cluster, evidence: Evidence) -> int | None:
    if record := records.read(config.name):
        if record.head.is_running():
            return _reconfigure("auto", config, evidence)
        record.head.stop()
    if not config.local_sockets:
        raise InvalidRequest("local_sockets = false needs a Ray cluster of your own: set address")
    head, _ = start_head(Spec.new(config, standing=True, host="private"))
    try:
        records.write(config.name, records.Record(head, VERSION, config.data))
    except BaseException:
        # Without its record, `down` could not find it.
        head.stop()
        raise
    return None


def _up_on_ray(config: Cluster, evidence: Evidence) -> int | None:
    from segrank.cluster import launch, registry

    assert config.address
    record = registry.read(config.name)
    if record is None:
        launch.launch(Spec.new(config, standing=True, host="shared"), evidence)
        return None
    check_version(f"deployment {config.name!r}", record["version"])
    launch.start_coordinator(Spec.parse(record))
    return _reconfigure(config.address, config, evidence)
