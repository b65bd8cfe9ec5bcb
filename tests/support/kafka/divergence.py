"""Leaves a real controller with records that the quorum never committed."""

import dataclasses
import time

from tests.support.kafka.node import Node


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Divergence:
    node: Node
    marker: bytes


def diverge(cluster, attempts=5):
    """Give the leader of three controllers a divergent suffix below the next leader's high watermark.

    The result names that node, now killed, and bytes that only its log holds. It truncates when started.
    """
    for _ in range(attempts):
        leader = cluster.node(cluster.wait_caught_up().leader_id)
        followers = [node for node in cluster.controllers if node is not leader]
        for node in followers:
            node.pause()
        # The followers' parked fetches must expire, or their answers would carry the change.
        time.sleep(1)
        marker = cluster.send_change(leader).encode()
        appended = _appended_before_resigning(cluster, leader, marker)
        leader.kill()
        for node in followers:
            node.resume()
        cluster.change_metadata(*(f"past-the-suffix-{index}" for index in range(100)))
        cluster.wait_caught_up()
        # A busy machine can make the leader resign too early, or answer a parked fetch too late.
        if appended and not any(marker in node.metadata_log_bytes() for node in followers):
            return Divergence(node=leader, marker=marker)
        cluster.start()
    raise AssertionError(f"no controller diverged in {attempts} attempts")


def _appended_before_resigning(cluster, leader, marker):
    cluster.wait_for(
        lambda: marker in leader.metadata_log_bytes() or not cluster.try_quorum(),
        "the leader to append or resign",
    )
    return marker in leader.metadata_log_bytes()
