"""Which topics a daemon would back up, and whether it may."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from kio.schema.errors import ErrorCode

from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.base.listing import listed
from logkeel.config.topics import TopicsSettings
from logkeel.doctor.cluster import acl_advice
from logkeel.doctor.facts import Facts
from logkeel.errors import SourceError, UnsupportedVersion
from logkeel.formats.topics.context import REMOTE_LOG_METADATA
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.permissions import may_join_group, topic_rights
from logkeel.kafka.errors import Acl
from logkeel.sources.topics.client import Timing, TopicClient
from logkeel.sources.topics.context import tiered_flags
from logkeel.sources.topics.discovery import Discovery
from logkeel.sources.topics.selector import TopicSelector

_NEEDS = ("Read", "DescribeConfigs")
_MOST_COMMANDS = 5


async def topic_checks(
    topics: TopicsSettings | None, access: KafkaAccess, facts: Facts
) -> AsyncIterator[Check]:
    """Tiered topics matter to a backup of the controller log too, so they are looked for in any case."""
    client = TopicClient(access, Timing())
    try:
        visible = sorted((await client.cluster.metadata()).topics)
        if topics:
            async for check in _selection_checks(topics, client, visible, facts):
                yield check
        with suppress(SourceError):
            facts.tiered_topics = [name for name, on in (await tiered_flags(client, visible)).items() if on]
    finally:
        await client.close()


async def _selection_checks(
    topics: TopicsSettings, client: TopicClient, visible: list[str], facts: Facts
) -> AsyncIterator[Check]:
    choice, cluster = topics.choice(), client.cluster
    facts.captures_tiered_metadata = choice.selects(REMOTE_LOG_METADATA)
    discovery = Discovery(client, choice)
    await discovery.search()
    selected = sorted(discovery.found.intersection(visible))
    facts.visible_topics, facts.left_out_topics = {*visible, *discovery.visible}, discovery.left_out
    facts.selected_topics = {name: discovery.systems.get(name) for name in selected}
    errors = (await cluster.metadata(choice.named)).topic_errors
    hidden = sorted(name for name, code in errors.items() if code == ErrorCode.topic_authorization_failed)
    for check in _matches(choice, visible, selected, hidden, cluster.principal):
        yield check

    rights: dict[str, frozenset[str]] = dict.fromkeys(hidden, frozenset())
    with suppress(UnsupportedVersion):
        rights |= await topic_rights(await cluster.any_broker(), selected)
    if rights:
        yield _rights_check(rights, cluster.principal)
    else:
        yield skipped("acl.topics", "the server tells no permissions" if selected else "no topic is selected")
    if group := topics.group:
        if await may_join_group(await cluster.any_broker(), group):
            yield passed("acl.group", f"{cluster.principal} may join the group {group}")
        else:
            fix = acl_advice(Acl(operations=("Read",), resource="group", name=group), cluster.principal)
            yield failed("acl.group", f"{cluster.principal} may not join the group {group}", fix)


def _matches(
    choice: TopicSelector, visible: list[str], selected: list[str], hidden: list[str], principal: str
) -> Iterator[Check]:
    name = "topics.matches"
    command = Acl(operations=_NEEDS, resource="topic", name="*").command(principal)
    fix = f"Check topics.include and topics.exclude. A topic is seen only with an ACL, such as:\n{command}"
    if selected:
        yield passed(name, f"selected: {listed(selected)}")
    elif choice.state_topics:
        yield warned(name, f"{principal} sees no state topic", fix)
    for each in choice.unmatched(visible):
        if each.glob:
            yield failed("config.topics", str(each), f"Write {each.glob!r}.")
        elif each.pattern not in hidden:
            yield warned(name, f"{each.pattern} matches no topic that {principal} can see", fix)
    for warning in choice.half_matched(visible):
        yield warned(name, warning, "Patterns are globs, and not regular expressions.")
    for pattern in choice.include:
        found = [topic for topic in visible if fnmatchcase(topic, pattern)]
        if found and all(map(choice.excludes, found)):
            yield warned(name, f"all that {pattern} matches is excluded", "Check topics.exclude.")


def _rights_check(rights: Mapping[str, frozenset[str]], principal: str) -> Check:
    denied = sorted(topic for topic, allowed in rights.items() if not allowed.issuperset(_NEEDS))
    if not denied:
        return passed("acl.topics", f"{principal} may read every selected topic and its settings")
    lacking = [need for need in _NEEDS if any(need not in rights[topic] for topic in denied)]
    commands = [
        Acl(operations=_NEEDS, resource="topic", name=topic).command(principal)
        for topic in (denied if len(denied) <= _MOST_COMMANDS else ["*"])
    ]
    detail = f"{principal} lacks {' and '.join(lacking)} on {listed(denied)}"
    return failed("acl.topics", detail, "\n".join(["Allow it with:", *commands]))
