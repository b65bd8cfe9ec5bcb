"""One request for the questions that many tasks ask at about the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Generic, TypeVar

from logkeel.errors import LogkeelError, SourceUnavailable

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")

GATHER = 0.001
"""Long enough for the tasks that one reply woke to come back with their next questions."""


class Batcher(Generic[Question, Answer]):
    """One request is under way at a time. An answer always comes from a request sent after the question."""

    def __init__(
        self,
        send: Callable[[Sequence[Question]], Awaitable[Mapping[Question, Answer | LogkeelError]]],
        *,
        spacing: float = 0.0,
        most: int = 1000,
        subject: Callable[[Question], Hashable] = lambda question: question,
    ) -> None:
        """Requests start `spacing` seconds apart, and hold one question per subject, oldest first."""
        self._send = send
        self._spacing = spacing
        self._most = most
        self._subject = subject
        self._waiting: dict[Question, list[asyncio.Future[Answer]]] = {}
        self._task: asyncio.Task[None] | None = None

    async def ask(self, question: Question) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(question, []).append(answer)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._serve())
        return await answer

    async def close(self) -> None:
        """Call it once nobody waits for an answer."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _serve(self) -> None:
        clock, pause = asyncio.get_running_loop().time, 0.0
        while True:
            await asyncio.sleep(max(pause, GATHER))
            if not (batch := self._next_batch()):
                return
            began = clock()
            await self._answer(batch)
            pause = began + self._spacing - clock()

    def _next_batch(self) -> dict[Question, list[asyncio.Future[Answer]]]:
        batch: dict[Question, list[asyncio.Future[Answer]]] = {}
        subjects = set()
        waiting, self._waiting = self._waiting, {}
        for question, askers in waiting.items():
            if all(asker.done() for asker in askers):
                continue
            subject = self._subject(question)
            if len(batch) < self._most and subject not in subjects:
                subjects.add(subject)
                batch[question] = askers
            else:
                self._waiting[question] = askers
        return batch

    async def _answer(self, batch: Mapping[Question, Sequence[asyncio.Future[Answer]]]) -> None:
        answers: Mapping[Question, Answer | Exception]
        try:
            answers = await self._send(list(batch))
        except Exception as error:  # noqa: BLE001 - it is raised in every task that asked
            answers = dict.fromkeys(batch, error)
        for question, askers in batch.items():
            try:
                answer = answers[question]
            except KeyError:
                answer = SourceUnavailable(f"the broker's reply says nothing about {question}")
            for asker in askers:
                if asker.done():
                    continue
                if isinstance(answer, Exception):
                    asker.set_exception(answer)
                else:
                    asker.set_result(answer)
