"""One run of `logkeel undo`: from the backup and the running cluster to a plan, and carrying that out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from logkeel.archive.backup import Backup
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import UsageError
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.restore.entries import Entry, Stopped, entry
from logkeel.restore.metadata.codes import WORDING, Left, Refusal, Warn
from logkeel.restore.metadata.deleted_topics import DeletedTopics, Recovery
from logkeel.restore.metadata.execution import Outcome, carry_out
from logkeel.restore.metadata.plan import Plan, Stage
from logkeel.restore.metadata.target import Target, read_target
from logkeel.restore.metadata.undo_plan import Holding, UndoRequest, deletions, plan_undo
from logkeel.restore.metadata.vetting import vet
from logkeel.restore.metadata.window import Choice, Window, read_window


@dataclass(frozen=True, slots=True, kw_only=True)
class UndoPlan:
    plan: Plan
    recoveries: Mapping[str, Recovery]
    """The deleted topics that get records or groups' offsets back."""

    @property
    def is_empty(self) -> bool:
        return not (self.plan.changes or self.recoveries)


class Undo:
    def __init__(self, cluster: Cluster, backup: Backup, window: Window, target: Target) -> None:
        self.window, self.target = window, target
        self._cluster, self._topics = cluster, DeletedTopics(cluster, backup)

    @classmethod
    async def read(
        cls, cluster: Cluster, backup: Backup, timeline: Timeline, choice: Choice, bar: ProgressBar
    ) -> Self:
        live = (await cluster.metadata(())).cluster_id or ""
        if live != (backed_up := timeline.info.identity.cluster_id):
            raise Stopped(entry(Refusal.OTHER_CLUSTER, backed_up=backed_up, live=live or "(no id)"), WORDING)
        window = await read_window(timeline, choice, bar)
        _require_matches(window, timeline)
        target = await read_target(cluster, window.latest, (step.item for step in window.chosen))
        return cls(cluster, backup, window, target)

    async def plan(self, request: UndoRequest, bar: ProgressBar) -> UndoPlan:
        surveyed: dict[str, Recovery] = {}
        for deletion in deletions(self.window):
            recreated = request.recreated.get(deletion.name)
            if recovery := await self._topics.survey(deletion, self.target, recreated, bar):
                surveyed[deletion.name] = recovery
        records = {name: recovery.records for name, recovery in surveyed.items()}
        plan = await vet(self._cluster, plan_undo(self.window, self.target, request, records))
        filled = {change.item.topic for change in plan.changes if change.stage is Stage.RECORDS}
        recoveries = [
            await self._topics.with_readers(recovery, self.target, bar)
            for name, recovery in surveyed.items()
            if name in filled or recovery.records.holding is Holding.WHOLE
        ]
        plan = replace(
            plan,
            left=(*plan.left, *(reason for each in recoveries for reason in each.left)),
            warnings=(*plan.warnings, *(warning for each in recoveries for warning in each.warnings)),
        )
        return UndoPlan(plan=plan, recoveries={x.deletion.name: x for x in recoveries if x.plan or x.readers})

    async def carry_out(self, planned: UndoPlan, bar: ProgressBar, *, stale: bool) -> Outcome:
        said: list[Entry] = []

        async def fill(name: str) -> list[Entry]:
            if not (reasons := await self._topics.write(planned.recoveries[name], bar)):
                said.extend(await self._topics.commit(planned.recoveries[name], bar))
            return reasons

        outcome = await carry_out(self._cluster, planned.plan, self.target, bar, stale=stale, fill=fill)
        done = outcome.done
        for recovery in planned.recoveries.values():
            if recovery.plan is None:
                said += (entries := await self._topics.commit(recovery, bar))
                done += not any(isinstance(each.code, Left) for each in entries)
        return Outcome(
            done=done,
            left=(*outcome.left, *(each for each in said if isinstance(each.code, Left))),
            warnings=(*outcome.warnings, *(each for each in said if isinstance(each.code, Warn))),
        )


def _require_matches(window: Window, timeline: Timeline) -> None:
    """A mistyped offset must not pass for a change that is undone."""
    if window.unknown:
        return
    offsets = [step.offset for step in window.chosen]
    for span in window.choice.offsets:
        if not any(offset in span for offset in offsets):
            named = str(span.start) if span.stop - span.start == 1 else f"{span.start}-{span.stop - 1}"
            raise UsageError(
                f"{timeline} has no change at offset {named} that these options choose. `logkeel history` "
                "lists the offsets; leaders, brokers and voters are not undone"
            )
