"""A Ray cluster of several nodes on this machine, as private as the embedded one. Tests use it too."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from ray._private.node import Node
from ray._private.state import GlobalState
from ray.cluster_utils import Cluster

from scdm_dist.cluster.embedded import descendants, end_all, environment, private_network

SYSTEM_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
    "metrics_report_interval_ms": 1000,
    "enable_worker_prestart": False,
    "worker_niceness": 0,
    "prestart_worker_first_driver": False,
}


@contextmanager
def local_cluster(*nodes: dict[str, Any], job_api: bool = False) -> Iterator[Cluster]:
    """Each of `nodes` holds Ray's options for one node, the head first. Metrics come with `job_api`."""
    with ExitStack() as stack:
        scratch = stack.enter_context(private_network())
        # The API server queries cloud metadata addresses unless its home holds this file.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        stack.enter_context(environment({"HOME": str(scratch)}))
        if not job_api:
            stack.enter_context(mock.patch.object(Node, "start_api_server"))
        cluster = Cluster()
        stack.callback(_shut_down, cluster)
        cluster.add_node(
            include_dashboard=job_api,
            dashboard_port=0,
            dashboard_agent_listen_port=0,
            no_monitor=not job_api,
            include_log_monitor=False,
            # Ray's exporter can outlive a driver's session, and crash a process that was a driver many times.
            _system_config=SYSTEM_CONFIG | {"enable_metrics_collection": job_api},
            **nodes[0],
        )
        for node in nodes[1:]:
            cluster.add_node(**node)
        yield cluster


def _shut_down(cluster: Cluster) -> None:
    started = descendants(cluster.list_all_nodes())
    cluster.shutdown()
    end_all(started)


def actor_processes(state: GlobalState, kind: str) -> list[int]:
    """The process IDs of the cluster's live actors of the class named `kind`."""
    actors = state.actor_table(None, actor_state_name="ALIVE").values()
    return [actor["Pid"] for actor in actors if actor["ActorClassName"] == kind]
