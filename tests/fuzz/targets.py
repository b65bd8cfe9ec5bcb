"""Every parser that logkeel has, with the inputs that fuzzing starts from."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from logkeel.errors import LogkeelError
from tests.fuzz import drivers, seeds
from tests.fuzz.seeds import ID, recorded, texts


class Target(NamedTuple):
    parse: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]

    def attempt(self, data):
        """Whatever this raises is a finding."""
        with suppress(LogkeelError):
            self.parse(data)


_CUT = drivers.CUT.decode()
_COMMAND = (
    '"stream/`A`/create"',
    '{"statement":"X (password=\'p\');","plan":{"queryPlan":{"queryId":"CSAS_A_7"}}}',
)
_YAML = """\
store: &store
  url: "s3://bucket/\\u00e9"  # a comment
  timeout: !!str 30s
topics:
kafka: {<<: *store, bootstrap_servers: [a:1, 'b:2']}
other:
  <<: [*store, {a: b}]
  text: |
    two
    lines
  list:
    - ~
"""

TARGETS = {
    target.parse.__name__.replace("_", "-"): target
    for target in (
        Target(drivers.kafka_batches, seeds.kafka_batches),
        Target(drivers.spliced_batches, seeds.kafka_batches),
        Target(drivers.compression, seeds.compressed),
        Target(drivers.committed_batches, seeds.metadata_logs),
        Target(drivers.metadata_record, seeds.metadata_records),
        Target(drivers.metadata_log, seeds.metadata_logs),
        Target(drivers.metadata_replay, seeds.metadata_histories),
        Target(drivers.metadata_snapshot, recorded("kraft-*/log-dir/*/*0000000001.checkpoint")),
        Target(drivers.remote_record, seeds.remote_log_records),
        Target(drivers.offset_commit, seeds.offset_commits),
        Target(drivers.producer_snapshot, seeds.producer_snapshots),
        Target(drivers.kafka_reply, seeds.kafka_replies),
        Target(drivers.redpanda_log, seeds.redpanda_logs),
        Target(drivers.redpanda_snapshot, seeds.redpanda_snapshots),
        Target(drivers.redpanda_kvstore_log, seeds.kvstore_logs),
        Target(drivers.redpanda_kvstore_snapshot, seeds.kvstore_snapshots),
        Target(drivers.aiven_segment, seeds.aiven_segments),
        Target(drivers.ksqldb_file, texts(":".join(_COMMAND) + "\r\n")),
        Target(
            drivers.state_record,
            texts(
                _CUT.join(_COMMAND),
                f'connector-a{_CUT}{{"properties":{{"name":"a","b":"c"}}}}',
                f'{{"keytype":"SCHEMA","magic":1}}{_CUT}{{}}',
            ),
        ),
        Target(drivers.object_fields, seeds.object_fields),
        Target(drivers.object_frames, seeds.object_frames),
        Target(drivers.journal_index, seeds.journal_indexes),
        Target(drivers.damaged_journal, recorded("format-2/plain/topic-journals/*/*")),
        Target(drivers.timeline_file, seeds.timeline_files),
        Target(drivers.context_file, seeds.context_files),
        Target(drivers.names, seeds.names),
        Target(drivers.log_name, texts("kraft", "topics/a.b%2F", "topics/..")),
        Target(drivers.key_file, recorded("format-1/key")),
        Target(drivers.properties, texts("#a\nversion=1\ncluster.id:a\\\n  \\u00e9\r\nnode.id 1\n")),
        Target(drivers.jaas, texts("a.PlainLoginModule required username=\"a\\101\\n\" password='b' c=d;")),
        Target(drivers.truststore, seeds.truststores),
        Target(drivers.yaml_file, texts(_YAML)),
        Target(
            drivers.time,
            texts(
                "2026-03-01 4:03:11.5 UTC+01:00", "yesterday 23:50", "1h 30m ago", "1772373791.5", "now-5d"
            ),
        ),
        Target(drivers.voter, texts("1,2@host.example:9093", f"3@CONTROLLER://[::1]:9093:{ID}")),
        Target(drivers.store_url, texts("s3://bucket/a/b", "gs://bucket", "file:///a%20b", "~/backup")),
        Target(drivers.plan_file, seeds.plans),
    )
}
