import pytest

from logkeel.archive.backup import Backup
from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.formats.framings import FRAMINGS
from logkeel.replay.state_log import state_log
from logkeel.stores.directory.store import DirectoryStore


@pytest.mark.parametrize(
    ("minutes", "chosen"),
    [
        ({}, "kraft"),
        ({"kraft": 0}, "kraft"),
        ({"metadata": 0, "redpanda": 60}, "metadata"),
        ({"kraft": 60, "metadata": 0}, "kraft"),
        ({"kraft": 0, "metadata": 10}, "kraft"),
        ({"kraft": 0, "metadata": 20}, "metadata"),
    ],
)
async def test_the_controllers_own_log_counts_unless_it_was_abandoned(tmp_path, minutes, chosen):
    backup = Backup(DirectoryStore(tmp_path, create=True), FRAMINGS)
    identity = Identity(cluster_id="c", batch_format="kafka-v2", controller=True)
    for log, minute in minutes.items():
        info = TimelineInfo(log=log, number=1, identity=identity, opened_at=minute * 60_000, reason="")
        await backup.create_timeline(info)
    assert await state_log(backup) == chosen
