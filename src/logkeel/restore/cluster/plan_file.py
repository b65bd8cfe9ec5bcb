"""A cluster's plan as a file: the controllers' plan, with two more fields under the same seal.

All that was derived from the tiered bucket or chosen at random travels with it. So every host writes the same
replicas, and only the first needs the bucket.
"""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

import zstandard
from pydantic import TypeAdapter, ValidationError

from logkeel.errors import UsageError
from logkeel.restore.cluster.plan import ClusterPlan, ClusterRestore, PartitionLog
from logkeel.restore.kraft.plan_file import Restore, SealedPlan, read_plan, write_plan

_CLUSTER, _LOGS = "cluster", "partitions"
_PLAN_JSON = TypeAdapter(ClusterPlan)
_LOGS_JSON = TypeAdapter(dict[str, tuple[PartitionLog, ...]])


@dataclass(frozen=True, slots=True, kw_only=True)
class SealedClusterPlan:
    controllers: SealedPlan
    plan: ClusterPlan

    def complete(self, opened: Restore) -> ClusterRestore:
        """Opening the controllers' plan has authenticated the rest."""
        packed = base64.b64decode(json.loads(self.controllers.readable)[_LOGS])
        logs = _LOGS_JSON.validate_json(zstandard.decompress(packed))
        return ClusterRestore(controllers=opened, plan=self.plan, logs=logs)


def write_cluster_plan(path: Path, restore: ClusterRestore) -> None:
    write_plan(path, restore.controllers, cluster_fields(restore))


def cluster_fields(restore: ClusterRestore) -> dict[str, object]:
    return {
        _CLUSTER: _PLAN_JSON.dump_python(restore.plan, mode="json"),
        _LOGS: base64.b64encode(zstandard.compress(_LOGS_JSON.dump_json(restore.logs))).decode(),
    }


def read_cluster_plan(path: Path) -> SealedClusterPlan:
    return cluster_plan_of(read_plan(path))


def cluster_plan_of(sealed: SealedPlan) -> SealedClusterPlan:
    try:
        plan = _PLAN_JSON.validate_python(json.loads(sealed.readable).get(_CLUSTER))
    except ValidationError:
        raise UsageError(
            f"{sealed.path} is not a plan of `logkeel restore cluster`; name a file that does not exist yet"
        ) from None
    return SealedClusterPlan(controllers=sealed, plan=plan)
