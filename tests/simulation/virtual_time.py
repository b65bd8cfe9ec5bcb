"""An event loop whose clock jumps to the next timer, so that hours pass in milliseconds."""

import asyncio


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self
        self.after_each_step = lambda: None

    def time(self):
        return self._now

    def select(self, timeout):
        check, self.after_each_step = self.after_each_step, lambda: None
        check()  # if it raises, the loop can still cancel its tasks
        self.after_each_step = check
        if timeout is None:
            raise RuntimeError("deadlock: nothing is runnable, and no timer is set")
        self._now += timeout
        return []

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def run_virtual(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)
