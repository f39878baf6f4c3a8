"""Asking a cluster for resources that are not free. Ray does not publish how far it can grow."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler._private.util import format_readonly_node_type
from ray.core.generated import autoscaler_pb2
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup

POLL_SECONDS = 0.2
SILENCE_SECONDS = 120
"""After this long without an answer, an autoscaler counts as dead."""


class Report(NamedTuple):
    """The autoscaler's latest pass over the cluster. It makes one every 5 s."""

    stamp: float
    passes_to_answer: int
    pending: dict[str, float] | None = None
    """Version 1: the resources of the nodes that are starting."""
    infeasible: str = ""
    """Version 2: the IDs of the placement groups that it cannot make room for."""

    def provides(self, group: PlacementGroup, resource: str) -> bool:
        if self.pending is None:
            return group.id.hex() not in self.infeasible
        return bool(self.pending.get(resource))


def latest_report() -> Report | None:
    """What `ray status` reads. None without an autoscaler, and through Ray Client, which cannot tell."""
    if ray.util.client.ray.is_connected():
        return None
    gcs = internal_kv_get_gcs_client()
    reply = autoscaler_pb2.GetClusterStatusReply.FromString(gcs.get_cluster_status())  # type: ignore[attr-defined]
    if stamp := reply.autoscaling_state.last_seen_cluster_resource_state_version:
        refused = reply.autoscaling_state.infeasible_gang_resource_requests
        return Report(stamp, 2, infeasible=" ".join(request.details for request in refused))
    status = json.loads(gcs.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None) or "{}")
    nodes = status.get("autoscaler_report")
    # A fixed cluster has an autoscaler too, which only watches.
    if not nodes or any(
        kind == format_readonly_node_type(n) for n, kind in nodes["node_type_mapping"].items()
    ):
        return None
    # It lists a node only in the pass after the one that launched it.
    return Report(status["time"], 3, pending=nodes["pending_resources"])


@contextmanager
def request(bundles: list[dict[str, float]]) -> Iterator[PlacementGroup]:
    """A demand that the autoscaler sees, and that starts no process."""
    group = ray.util.placement_group(bundles)
    try:
        yield group
    finally:
        ray.util.remove_placement_group(group)


def is_granted(group: PlacementGroup, seconds: float = POLL_SECONDS) -> bool:
    """Waits up to `seconds` for it."""
    return bool(ray.wait([group.ready()], timeout=seconds)[0])


def is_coming(group: PlacementGroup, resource: str, not_before: float) -> bool:
    """Whether `group` is granted, or nodes with `resource` are on their way for it.

    The answer is never no before the moment `not_before`, on the clock of `time.monotonic`.
    """
    present = ray.cluster_resources().get(resource, 0)
    stamps, silent_at = set(), time.monotonic() + SILENCE_SECONDS
    while not is_granted(group) and ray.cluster_resources().get(resource, 0) <= present:
        waiting = False
        if report := latest_report():
            stamps.add(report.stamp)
            waiting = len(stamps) <= report.passes_to_answer and time.monotonic() < silent_at
            # The report that was there, and the pass that was under way, know nothing of the request.
            if len(stamps) > 2 and report.provides(group, resource):
                return True
        if not waiting and time.monotonic() > not_before:
            return False
    return True
