from logkeel.formats.topics.context import TopicContext
from logkeel.kafka.brokers.topic_admin import TopicConfig
from logkeel.restore.topics.origin import Survey
from logkeel.restore.topics.profiles import KSQLDB, ORDINARY
from logkeel.restore.topics.settings import UNCOMPACTED, plan_config

DAY = 86_400_000
AGES = "9000000000000"
DEFAULTS = {
    "cleanup.policy": "delete",
    "retention.ms": str(7 * DAY),
    "retention.bytes": "-1",
    "message.timestamp.type": "CreateTime",
}


def plan(
    overrides=None,
    *,
    effective=None,
    profile=ORDINARY,
    chosen=None,
    existing=None,
    age=0,
    rejected=(),
    defaults=DEFAULTS,
):
    shape = {"name": "t", "topic_id": None, "partitions": 1, "replication_factor": 3}
    return plan_config(
        context=TopicContext(**shape, overrides=overrides or {}, effective=effective or {}),
        profile=profile,
        chosen=chosen or {},
        current=TopicConfig(overrides=existing or {}, defaults=defaults),
        rejected=rejected,
        survey=Survey(exact=True, records=1, sizes={0: 1000}, oldest_timestamp=100 * DAY - age),
        replication_factor=1,
        now=100 * DAY,
    )


def test_nothing_compacts_or_expires_until_the_restore_is_done():
    config = plan({"cleanup.policy": "compact"})

    assert config.at_creation == config.during == {"cleanup.policy": "compact", "min.compaction.lag.ms": AGES}
    assert config.final == {"cleanup.policy": "compact"}
    assert plan().during == {"retention.ms": "-1"}
    assert plan({"cleanup.policy": "compact,delete", "max.compaction.lag.ms": "5"}).holds == {
        "retention.ms": "-1",
        "min.compaction.lag.ms": AGES,
        "max.compaction.lag.ms": AGES,
    }


def test_a_policy_that_is_already_right_is_not_touched():
    assert plan(effective=DEFAULTS, existing={"cleanup.policy": "delete"}).final == {
        "cleanup.policy": "delete"
    }
    both = {"cleanup.policy": "delete,compact"}
    assert plan({"cleanup.policy": "compact,delete"}, existing=both).final == both


def test_the_holds_of_an_interrupted_restore_are_not_kept():
    assert plan(existing=plan().during | {"segment.ms": "5"}).final == {"segment.ms": "5"}
    compact = {"cleanup.policy": "compact"}
    assert plan(compact, existing=plan(compact).during | UNCOMPACTED).final == compact


def test_a_hold_on_retention_stays_if_nothing_tells_what_would_replace_it():
    assert plan(existing=plan().during, defaults={}).final == {"retention.ms": "-1"}


def test_the_backups_retention_replaces_that_of_a_topic_made_by_accident():
    assert plan(effective=DEFAULTS, existing={"retention.ms": str(DAY)}).final == {}


def test_what_the_old_brokers_decided_is_set_only_where_the_new_ones_differ():
    assert plan(effective=DEFAULTS | {"retention.ms": "-1"}).final == {"retention.ms": "-1"}


def test_settings_that_would_undo_the_restore_are_changed_and_named():
    config = plan({"retention.bytes": "10", "min.insync.replicas": "2"}, age=8 * DAY)

    assert config.final == {"retention.ms": "-1", "retention.bytes": "-1", "min.insync.replicas": "1"}
    assert [(edit.code, edit.facts["key"]) for edit in config.edits] == [
        ("retention_time_lifted", "retention.ms"),
        ("retention_size_lifted", "retention.bytes"),
        ("min_isr_lowered", "min.insync.replicas"),
    ]


def test_the_operators_choice_stands_with_a_warning():
    config = plan(profile=KSQLDB, chosen={"retention.ms": "5"})

    assert config.final["retention.ms"] == "5"
    assert [warning.code for warning in config.warnings] == ["setting_overruled", "retention_time_short"]
    assert not config.edits


def test_rejected_settings_and_old_brokers_throttles_are_left_out():
    overrides = {"message.format.version": "3.0", "leader.replication.throttled.replicas": "0:1"}
    assert plan(overrides, rejected={"message.format.version"}).final == {}
