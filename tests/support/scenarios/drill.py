"""A made-up production cluster whose every address is one that the test listens on."""

import shlex
import sys

from logkeel.metadata.records import definitions as r
from tests.support.builders.kraft_disks import PASSWORD, election
from tests.support.builders.metadata_logs import ORDERS, an_id, broker, config, partition, voter


def production(port, *, dynamic, host="127.0.0.1"):
    """Controllers 1 to 3, and unfenced brokers 1, 2 and 900. The last has the drill's favourite id."""
    place = {"host": host, "port": port}
    listener = r.BrokerEndpoint(name="BROKER", security_protocol=0, **place)
    feature = r.BrokerFeature(name="metadata.version", min_supported_version=7, max_supported_version=21)
    voters = tuple(
        r.Voter(
            voter_id=node,
            voter_directory_id=an_id(800 + node),
            endpoints=(r.VoterEndpoint(name="CONTROLLER", **place),),
            kraft_version_feature=voter(node).kraft_version_feature,
        )
        for node in (1, 2, 3)
    )
    quorum = (r.KRaftVersionRecord(version=0, kraft_version=1), r.VotersRecord(version=0, voters=voters))
    return (
        election(1, 2, 3),
        *(quorum if dynamic else ()),
        r.FeatureLevelRecord(name="metadata.version", feature_level=21),
        *(
            r.RegisterControllerRecord(
                controller_id=node,
                incarnation_id=an_id(700 + node),
                zk_migration_ready=False,
                endpoints=(r.ControllerEndpoint(name="CONTROLLER", security_protocol=0, **place),),
                features=(),
            )
            for node in (1, 2, 3)
        ),
        *(broker(node, endpoints=(listener,), features=(feature,), fenced=False) for node in (1, 2, 900)),
        r.TopicRecord(name="orders", topic_id=ORDERS),
        partition(ORDERS, replicas=(1, 2, 900), isr=(1, 2, 900)),
        config("remote.storage.enable", "true"),
        config("message.downconversion.enable", "false"),
        config("ssl.keystore.password", PASSWORD, "1", kind=4),
        config("log.retention.ms", "123456789", "", kind=4),
        config("max.connections.per.ip.overrides", "127.0.0.1:0", "", kind=4),
        config("metric.reporters", "PhonesHome", "", kind=4),
        r.DelegationTokenRecord(
            owner="User:alice",
            requester="User:alice",
            renewers=(),
            issue_timestamp=1,
            max_timestamp=3,
            expiration_timestamp=2,
            token_id=an_id(5),
        ),
    )


def stand_in(folder, script):
    """Options that make the drill run a shell script in place of Java."""
    java = folder / "java"
    java.write_text(f"#!/bin/sh\nOUT={shlex.quote(str(folder))}\n{script}\n")
    java.chmod(0o700)
    return ["--java", java, "--class-path", sys.executable]


def quick_java(folder, dist):
    """Options for a real Kafka that starts from the tests' class archive."""
    flags = shlex.join(["-XX:TieredStopAtLevel=1", "-Xlog:disable", *dist.jvm_flags])
    java = stand_in(folder, f'echo $$ > "$OUT/pid"\nexec {shlex.quote(dist.command("")[0])} {flags} "$@"')[1]
    return ["--java", java, "--class-path", dist.class_path]
