"""Between a printed plan and its first write, for `restore kraft` and `restore cluster`: refusals, questions,
and the plan's record in the store."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from logkeel.archive.backup import Backup
from logkeel.base.listing import listed
from logkeel.cli.output import answered, confirmed, progress_bar, say
from logkeel.errors import Refused, StoreDenied
from logkeel.kafka.access import KafkaAccess
from logkeel.restore.entries import Entry, sentence
from logkeel.restore.kraft.admission import Admission, Attempt, Stored, admit, has_several_nodes, read_stored
from logkeel.restore.kraft.codes import WORDING, Refusal
from logkeel.restore.kraft.evidence.formatted import displaced_timeline
from logkeel.restore.kraft.evidence.liveness import Liveness, probe
from logkeel.restore.kraft.lost_disk import lost_disk_advice
from logkeel.restore.kraft.plan import Plan
from logkeel.restore.kraft.plan_records import FOLDER, record_plan

_OBSOLETE = (Refusal.PLAN_SPENT, Refusal.PLAN_OVERTAKEN, Refusal.PLAN_SUPERSEDED)
_QUESTIONS = {
    Refusal.CONTROLLERS_NOT_ASKED: (
        "logkeel could not find out whether a quorum is alive. A restored controller would take it over.\n"
        "If every old controller is stopped, and cannot start again, type",
        "fenced",
    ),
    Refusal.BROKERS_NOT_ASKED: (
        "logkeel could not find out whether broker {brokers} runs. If it does, it may delete partitions.\n"
        "If it is stopped, type",
        "stopped",
    ),
}


@dataclass(slots=True, kw_only=True)
class AdmissionPrompt:
    backup: Backup
    access: KafkaAccess
    attempt: Attempt
    liveness: Liveness = field(init=False)
    stored: Stored = field(init=False)

    async def look(self) -> Self:
        with progress_bar() as bar:
            bar.begin("Asking whether a quorum is alive", 1)
            self.liveness = await probe(self.access)
        if quorum := self.liveness.quorum:
            displaced = await displaced_timeline(self.backup, self.access, quorum)
            self.liveness = replace(self.liveness, formatted_since=displaced)
        self.stored = await read_stored(self.backup)
        return self

    def admit(self, plan: Plan) -> Admission:
        return admit(plan, self.attempt, self.liveness, self.stored)

    def refuse_if_obsolete(self, admission: Admission) -> None:
        """Before an obsolete plan's steps are printed, and followed."""
        self.refuse([each for each in admission.refusals if each.code in _OBSOLETE])

    def refuse(self, refusals: Sequence[Entry]) -> None:
        if not refusals:
            return
        lines = [sentence(each, WORDING) for each in refusals]
        quorum, node_id, timelines = self.liveness.quorum, self.attempt.node_id, self.stored.timelines
        if quorum and refusals[0].code == Refusal.QUORUM_ALIVE and node_id is not None:
            cluster_id = quorum.cluster_id or (timelines[-1].cluster_id if timelines else "CLUSTER_ID")
            lines.append(lost_disk_advice(quorum, node_id, cluster_id, self.access))
        raise Refused("\n\n".join(lines))

    async def passes(self, plan: Plan, *, yes: bool, dry_run: bool) -> bool:
        """Whether to write. Raises if that is refused."""
        admission = self.admit(plan)
        self.refuse(admission.refusals)
        if dry_run:
            return confirmed(yes=yes, dry_run=True)
        for question in admission.questions:
            text, word = _QUESTIONS[Refusal(question.code)]
            if yes or answered(f'\n{sentence(question, {question.code: text})} "{word}": ') != word:
                self.refuse(admission.questions)
        confirmed(yes=yes, dry_run=False)
        if not yes:  # nodes may have come back, or another host made a plan, while the question stood
            self.refuse((await self.look()).admit(plan).refusals)
        return True

    async def publish(self, plan: Plan, path: Path, write: Callable[[], None]) -> None:
        """Writes a new plan's file, and tells other hosts of it."""
        await asyncio.to_thread(write)
        try:
            if has_several_nodes(plan):
                await self._record(plan, path)
        except BaseException:
            await asyncio.to_thread(path.unlink)
            raise
        say(f"\nWrote the plan to {path}.")

    async def _record(self, plan: Plan, path: Path) -> None:
        last = max((each.number for each in self.stored.plans), default=0)
        try:
            if not await record_plan(
                self.backup.store, plan, str(await asyncio.to_thread(path.absolute)), after=last
            ):
                raise Refused(
                    "another host has made a plan just now, and nothing was written; run this again"
                )
        except StoreDenied as error:
            if self.attempt.node_id is not None and not self.attempt.stated.new_plan:
                raise Refused(
                    "the plan cannot be recorded in the store, so another host could make a second: "
                    f"{error}. Allow writes under {FOLDER}, or pass --new-plan here and --require-plan on "
                    "every other host"
                ) from None

    def describe(self) -> str:
        live = self.liveness
        if not live.asked:
            return "not asked, since no address was given (--bootstrap-controllers, --bootstrap-servers)."
        if live.quorum:
            state = "alive" if live.formatted_since is None else "FORMATTED"
            return f"{state}, led by node {live.quorum.leader_id} in epoch {live.quorum.leader_epoch}."
        if live.running_controllers:
            return (
                f"no leader, but a controller runs at {listed([str(a) for a in live.running_controllers])}."
            )
        if live.running_brokers:
            return f"broker {listed([each.id for each in live.running_brokers])} runs, and reaches no leader."
        return "nothing answers at the given addresses. Make sure that this is not just the network."
