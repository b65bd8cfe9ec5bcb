"""What `logkeel recover` prints as it goes, and the one JSON document that it ends with."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from rich.console import Console
from rich.live import Live
from rich.text import Text

from logkeel.base.checks import Check
from logkeel.base.listing import listed
from logkeel.cli.invocation import Invocation
from logkeel.cli.output import COMMAND_INDENT, printable, say, say_fitted, table_lines
from logkeel.cli.restore import cluster_report, kraft_report
from logkeel.cli.restore.checks import all_pass
from logkeel.cli.restore.kraft_report import print_section
from logkeel.errors import LogkeelError
from logkeel.recovery.codes import NODE_WORDING, WORDING, Found, NodeState
from logkeel.recovery.diagnosis import Diagnosis
from logkeel.recovery.follower import Progress
from logkeel.recovery.publication import OpenedPlan, Orders
from logkeel.recovery.reports import Report
from logkeel.restore.cluster.plan import Returns
from logkeel.restore.entries import Entry, Stopped, documents, sentence, sentences
from logkeel.restore.kraft.admission import Admission
from logkeel.restore.kraft.codes import Refusal
from logkeel.restore.kraft.plan import Plan

_AWAITED = (NodeState.MUST_STOP, NodeState.MUST_REPORT)
_LOSSES = (Found.PASSED_OVER, Found.REFILLED, Found.PARTITIONS_LOST)


class RecoveryReport:
    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self.ok = False
        self._findings: list[Entry] = []
        self._nodes: Mapping[int, NodeState] = {}
        self._hosts: dict[int, str] = {}
        self._plan: dict[str, object] = {"plan": None, "refusals": [], "questions": []}
        self._checks: Sequence[Check] = ()
        self._error: str | None = None
        self._last_advice: object = None

    def document(self) -> dict[str, object]:
        nodes = [{"id": n, "host": self._hosts.get(n), "state": state} for n, state in self._nodes.items()]
        return {
            "ok": self.ok,
            "findings": documents(self._findings, WORDING),
            "nodes": nodes,
            **self._plan,
            "checks": self._checks,
            "error": self._error,
        }

    def failed(self, error: LogkeelError) -> None:
        self._error = str(error)
        if isinstance(error, Stopped) and not self._plan["plan"]:
            self._plan["refusals"] = documents(error.reasons, WORDING)

    def show_diagnosis(self, diagnosis: Diagnosis, reports: Mapping[int, Report]) -> None:
        """Only if it is news."""
        self._hosts |= {node: report.host for node, report in reports.items()}
        if (list(diagnosis.findings), diagnosis.nodes) == (self._findings, self._nodes):
            return
        if list(diagnosis.findings) != self._findings:
            print_section("What has happened", sentences(diagnosis.findings, WORDING))
        self._findings, self._nodes = list(diagnosis.findings), diagnosis.nodes
        if self._nodes:
            say()
            say_fitted("\n".join(self._table()))
        if awaited := [node for node, state in self._nodes.items() if state in _AWAITED]:
            say_fitted(
                f"\nWaiting for node {listed(awaited)}. There, stop Kafka and run this as Kafka's user. "
                f"Start Kafka again when it ends:\n{COMMAND_INDENT}{self._on_node()}\n"
                "It deletes nothing. A broker without a quorum takes five minutes to stop; killing it is "
                "safe.\nIf a node is gone for good, pass --without-node N here."
            )

    def show_why_brokers_stop(self, plan: Plan) -> None:
        if (reasons := sentences(plan.stop_reasons, WORDING)) != self._last_advice:
            self._last_advice = reasons
            print_section("Some brokers cannot stay up", reasons)

    def show_plan(self, opened: OpenedPlan, admission: Admission, orders: Orders, *, whole: bool) -> None:
        self._note_plan(opened, admission)
        say()
        if opened.cluster:
            cluster_report.print_contents(
                opened.cluster, admission, quorum=None, whole=whole, wording=WORDING
            )
        else:
            # The table of nodes is the verdict.
            shown = replace(admission.plan, brokers=(), must_be_down=(), stops_all=False)
            kraft_report.print_plan(shown, whole=whole, wording=WORDING)
        print_section("Partitions", sentences(self._news(orders), WORDING))
        print_section("For you to do", _duties(opened))

    def show_preconditions(self, admission: Admission, *, waits: bool) -> None:
        lines = ["The nodes above must report, and what they hold may change this plan."] if waits else []
        for each in (*admission.refusals, *admission.questions):
            if each.code == Refusal.BROKERS_RUNNING:
                lines.append(sentence(each, {each.code: "Broker {brokers} must be stopped."}))
            elif not waits:
                lines.append(sentence(each, WORDING))
        print_section("Before it can be published", lines)

    def show_resumed(self, opened: OpenedPlan, orders: Orders, *, whole: bool) -> None:
        self._findings = list(orders.findings)
        print_section("What has happened", sentences(self._findings, WORDING))
        admission = Admission(plan=opened.controllers.plan, refusals=(), questions=())
        self.show_plan(opened, admission, orders, whole=whole)

    def show_start_empty(self, reports: Mapping[int, Report]) -> None:
        say_fitted(
            "Plan\n  NOTHING is restored. Nodes with an empty disk will start, and begin a new cluster with "
            "no topics, users or ACLs.\n  A broker that joins it with old partitions sets them aside."
        )
        if reports:
            say(f"  Node {listed(list(reports))} waits now.")

    @contextmanager
    def live_table(self) -> Iterator[Callable[[Progress, Orders], None]]:
        """A terminal has it redrawn in place. Anything else gets it again whenever it changes."""
        say()
        shown: list[str] = []
        live = Live(console=Console(), auto_refresh=False) if sys.stdout.isatty() else None
        with live or nullcontext():

            def show(progress: Progress, orders: Orders) -> None:
                nonlocal shown
                for text in sentences(self._news(orders), WORDING):
                    say_fitted(text)
                self._nodes = progress.nodes
                lines = self._table()
                if progress.held:
                    lines.append(f"  {progress.held} partition(s) are held.")
                if silent := [node for node, state in progress.nodes.items() if state is NodeState.SILENT]:
                    lines += [
                        f"  Start Kafka on node {listed(silent)}, or restart it. On a new disk, first run:",
                        f"{COMMAND_INDENT}{self._on_node()}",
                        "  If it is gone for good, run recover again with --without-node N.",
                    ]
                if lines != shown and live:
                    live.update(Text("\n".join(lines)), refresh=True)
                elif lines != shown:
                    print(*lines, "", sep="\n", flush=True)
                shown = lines

            yield show

    def conclude(self, checks: Sequence[Check]) -> int:
        self._checks, self.ok = checks, all_pass(checks)
        print_section("Lost", sentences([each for each in self._findings if each.code in _LOSSES], WORDING))
        say(
            "\nThe cluster serves."
            if self.ok
            else "\nThe cluster is NOT recovered. Mend that, and run this again."
        )
        return 0 if self.ok else 1

    def _note_plan(self, opened: OpenedPlan, admission: Admission) -> None:
        self._plan = (
            cluster_report.plan_document(opened.cluster, admission, (), WORDING)
            if opened.cluster
            else kraft_report.plan_document(admission, (), WORDING)
        ) | {"steps": _duties(opened)}

    def _news(self, orders: Orders) -> list[Entry]:
        news = [each for each in orders.findings if each not in self._findings]
        self._findings += news
        return news

    def _table(self) -> list[str]:
        rows = ((n, self._hosts.get(n, ""), NODE_WORDING[state]) for n, state in self._nodes.items())
        return table_lines(("NODE", "HOST", "STATE"), rows, indent="  ")

    def _on_node(self) -> str:
        return printable(
            self._invocation.command_line("prestart", "--server-properties", "FILE", "--replace")
        )


def _duties(opened: OpenedPlan) -> list[str]:
    plan, duties = opened.controllers.plan, []
    if opened.cluster and any(topic.returns is Returns.REBUILT for topic in opened.cluster.plan.topics):
        duties += [
            "Before you confirm, deny deletes on the tiered bucket, until the check has passed.",
            "Before you confirm, see that every broker has the old cluster's remote.log.* and plugin "
            "settings.",
        ]
    if plan.request.voters:
        key = "controller.quorum.bootstrap.servers" if plan.dynamic else "controller.quorum.voters"
        duties.append(f"Before you confirm, see that every node's {key} names these voters.")
    restarts = (
        sentence(each, {each.code: "Once the controllers run, restart broker {brokers}."})
        for each in plan.restarts
    )
    return [*duties, *restarts]
