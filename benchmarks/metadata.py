"""Time and peak memory of replaying, folding and loading a large cluster, and of passing idle no-ops.

python benchmarks/metadata.py [--partitions 200000] [--no-ops 172800]
"""

import argparse
import resource
import time

from logkeel.formats.kafka_batch import walk
from logkeel.formats.kafka_records import Record, build_batch, read_records
from logkeel.metadata import records as r
from logkeel.metadata.codec import decode, encode
from logkeel.metadata.ids import id_text
from logkeel.metadata.replay import Replay
from logkeel.metadata.snapshot import fold_snapshot, load_snapshot

PARTITIONS_PER_TOPIC = 20
BROKERS = 60


def as_log(groups):
    offset, batches = 0, []
    for group in groups:
        raw = [Record(offset + n, 0, *encode(*entry)) for n, entry in enumerate(group)]
        batches.append(build_batch(raw, leader_epoch=1))
        offset += len(raw)
    return b"".join(batches)


def large_cluster(partitions):
    yield [(r.FeatureLevelRecord(name="metadata.version", feature_level=33), 0)]
    for topic in range(partitions // PARTITIONS_PER_TOPIC):
        topic_id = id_text((1000 + topic).to_bytes(16))
        group = [(r.TopicRecord(name=f"topic-{topic}", topic_id=topic_id), 0)]
        for number in range(PARTITIONS_PER_TOPIC):
            replicas = tuple((topic + number + step * (1 + topic % 19)) % BROKERS for step in range(3))
            partition = r.PartitionRecord(
                topic_id=topic_id,
                partition_id=number,
                replicas=replicas,
                isr=replicas,
                removing_replicas=(),
                adding_replicas=(),
                leader=replicas[0],
                leader_epoch=0,
                partition_epoch=0,
                directories=tuple(id_text((100 + node).to_bytes(16)) for node in replicas),
            )
            group.append((partition, 2))
        yield group


def timed(label, work):
    start = time.process_time()
    result = work()
    seconds = time.process_time() - start
    print(f"{label:<34}{seconds:7.2f} s of CPU")
    return result, seconds


def replayed(data):
    replay = Replay()
    replay.feed(data)
    return replay.state


def decode_each(data):
    for _, batch in walk(data):
        for raw in read_records(batch):
            decode(raw, control=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=200_000)
    parser.add_argument("--no-ops", type=int, default=172_800, help="the default is one idle day")
    arguments = parser.parse_args()

    data = as_log(large_cluster(arguments.partitions))
    state, _ = timed(f"replay {arguments.partitions} partitions", lambda: replayed(data))
    folded, _ = timed("fold", lambda: fold_snapshot(state, epoch=1, timestamp=0))
    snapshot, _ = timed(f"load {len(folded) / 2**20:.1f} MiB", lambda: load_snapshot(folded, end_offset=1))
    if snapshot.state != state:
        raise SystemExit("the loaded state differs from the folded one")
    print(f"peak memory, with both states: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")

    idle = as_log([(r.NoOpRecord(), 0)] for _ in range(arguments.no_ops))
    _, passing = timed(f"replay {arguments.no_ops} no-ops", lambda: replayed(idle))
    _, decoding = timed("decode each of them", lambda: decode_each(idle))
    print(f"passing runs of no-ops is {decoding / passing:.0f} times as fast as decoding them")


if __name__ == "__main__":
    main()
