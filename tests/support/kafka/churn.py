"""Metadata changes in the background, through elections and outages."""

import threading

from tests.support.kafka.wire import kafka_id


class Churn:
    """A context manager. `acknowledged` lists the client ids whose quota the quorum has committed."""

    def __init__(self, cluster, interval):
        self.acknowledged = []
        self._cluster = cluster
        self._interval = interval
        self._failure = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="churn", daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _run(self):
        try:
            while not self._stopping.wait(self._interval):
                name = f"churn-{kafka_id()}"
                if self._cluster.try_change_metadata(name):
                    self.acknowledged.append(name)
        except AssertionError as failure:
            self._failure = failure
