import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager

import pytest

from logkeel.archive.backup import Backup
from logkeel.base.shell import Shell
from logkeel.cli.invocation import Invocation
from logkeel.formats.framings import FRAMINGS
from logkeel.stores.directory.store import DirectoryStore
from logkeel.ui.reader import Reader
from logkeel.ui.server import serving
from tests.support.scenarios.accident import Visitor, stored_accident


@pytest.fixture(scope="module")
def accident(tmp_path_factory):
    return stored_accident(tmp_path_factory.mktemp("ui") / "the backup", markup=True)


@contextmanager
def _in_a_thread(folder, store=None, patience=60):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    reader = Reader(Backup(store or DirectoryStore(folder, create=False), FRAMINGS), patience=patience)
    shell = Shell(start=Invocation(None, {"store.url": folder}).command_line)
    try:
        entering = stack.enter_async_context(serving(reader, shell, ("127.0.0.1", 0)))
        visitor = Visitor(asyncio.run_coroutine_threadsafe(entering, loop).result())
        visitor.once(f"/page.css?token={visitor.token}")
        yield visitor
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture(scope="session")
def open_page():
    """Serves a store from this process, which saves the second that the command takes to start."""
    return _in_a_thread


@pytest.fixture(scope="module")
def page(accident, open_page):
    with open_page(accident) as visitor:
        yield visitor
