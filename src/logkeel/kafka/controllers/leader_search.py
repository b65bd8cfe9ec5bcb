"""Finding the controller that leads the metadata log. Brokers do not serve that log."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from logkeel.errors import LogkeelError, SourceError, UnsupportedVersion
from logkeel.kafka.access import Address, KafkaAccess, Role
from logkeel.kafka.controllers.metadata_log import LogLeader, OtherCluster, Redirected
from logkeel.kafka.controllers.quorum import NotLeader
from logkeel.kafka.errors import combined_error
from logkeel.kafka.wire.dialer import Dialer

_ASK_AGAIN = 0.2


class LeaderSearch:
    def __init__(self, access: KafkaAccess) -> None:
        self._dialer = Dialer(access, Role.CONTROLLER)
        self.given = self._dialer.addresses
        self._voters: tuple[Address, ...] = ()

    def learn(self, voters: Iterable[Address]) -> None:
        """These are asked too from now on, in case the given addresses do not list every controller."""
        self._voters = tuple(voters)

    async def find(self, cluster_id: str | None) -> LogLeader:
        """A new connection to the leader, for the caller to close.

        All controllers are asked at once, so a frozen one costs nothing. While one hangs the others are asked
        again, since they may be electing its successor.
        """
        asked: dict[Address, asyncio.Task[None]] = {}
        failures: dict[Address, LogkeelError] = {}
        outcome: asyncio.Future[LogLeader | None] = asyncio.get_running_loop().create_future()

        def ask(address: Address | None) -> None:
            if address is not None and address not in asked:
                asked[address] = asyncio.create_task(keep_asking(address))
                asked[address].add_done_callback(pass_on_bugs)

        def note(address: Address, error: LogkeelError) -> None:
            failures[address] = error
            if isinstance(error, Redirected):
                ask(error.leader)
            if failures.keys() == asked.keys() and not outcome.done():
                outcome.set_result(None)

        def pass_on_bugs(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not outcome.done():
                outcome.set_exception(error)

        async def keep_asking(address: Address) -> None:
            connection = None
            try:
                connection = await self._dialer.connect(address)
                candidate = LogLeader(connection=connection, epoch=0, cluster_id=cluster_id)
                while not outcome.done():
                    try:
                        leader = await _confirm(candidate)
                    except NotLeader as error:
                        if not outcome.done():
                            note(address, error)
                        await asyncio.sleep(_ASK_AGAIN)
                    else:
                        if not outcome.done():
                            connection = None
                            outcome.set_result(leader)
            except (SourceError, UnsupportedVersion) as error:
                note(address, error)
            finally:
                if connection is not None:
                    connection.close()

        for address in (*self.given, *self._voters):
            ask(address)
        try:
            found = await outcome
        except asyncio.CancelledError:
            if not outcome.cancelled() and not outcome.exception() and (late := outcome.result()):
                late.connection.close()
            raise
        finally:
            for task in asked.values():
                task.cancel()
        if found is None:
            raise _explain(list(failures.values()))
        return found


async def _confirm(unknown: LogLeader) -> LogLeader:
    """A fetch in epoch 0 is refused with the current epoch, and only the leader serves one in that."""
    try:
        await unknown.bounds()
    except Redirected as hint:
        if hint.epoch <= 0:
            raise
        leader = replace(unknown, epoch=hint.epoch)
        await leader.bounds()
        return leader
    return unknown


def _explain(failures: list[LogkeelError]) -> LogkeelError:
    strangers = [error for error in failures if isinstance(error, OtherCluster)]
    if strangers and not any(isinstance(error, NotLeader) for error in failures):
        return strangers[0]
    problem = "no leader of the metadata quorum answered"
    if all(isinstance(error, NotLeader) for error in failures):
        problem += " (does kafka.bootstrap_controllers list every controller?)"
    return combined_error(failures, problem)
