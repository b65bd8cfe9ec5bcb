"""From an address to the values that its template shows."""

import asyncio
from typing import Any

from logkeel.base.shell import Shell
from logkeel.errors import UsageError
from logkeel.formats.log_kinds import is_replayable
from logkeel.metadata.describe.diff import diff
from logkeel.ui.address import Address
from logkeel.ui.changes import Filter, as_event, nearby
from logkeel.ui.charts import Axis, chart_of
from logkeel.ui.commands import Adviser
from logkeel.ui.protection import judge
from logkeel.ui.reader import MOST_CHANGES, Moment, Reader
from logkeel.ui.survey import Survey, TimelineSurvey
from logkeel.ui.tables import topic_tables

Values = dict[str, Any]


class NothingToShow(Exception):
    """The backup has no log for this view. The message says why."""


class Views:
    def __init__(self, reader: Reader, shell: Shell) -> None:
        self._reader = reader
        self._shell = shell

    async def overview(self, address: Address) -> Values:
        survey = await self._reader.survey()
        if not survey.logs:
            raise NothingToShow("This store holds no backup. Is it the store.url that the daemon uses?")
        if survey.sources:
            self._reader.start_changes(survey, survey.sources[0])  # the view that is asked for next
        protection, text = judge(survey), address.get("text").casefold()
        unprotected = protection.unprotected
        logs = sorted(
            (log for log in survey.logs if text in log.log.casefold()),
            key=lambda log: ("/" in log.log, log.log not in unprotected),
        )
        times = [time for log in logs for x in log.timelines for window in x.windows for time in window]
        end, since = max([survey.now, *times]), address.time("since")
        if since is not None and since >= end:
            raise UsageError("that time is still to come; check its time zone")
        return {
            "survey": survey,
            "protection": protection,
            "unprotected": unprotected,
            "logs": logs,
            "axis": Axis(min([end - 1000, *times]) if since is None else since, end),
            "read_at": survey.now,
        }

    async def changes(self, address: Address) -> Values:
        since, until, narrowed = address.time("since"), address.time("until"), address.filter()
        if since is not None and until is not None and since > until:
            raise UsageError("the range ends before it begins; swap its times")
        survey = await self._reader.any_survey()
        source = _source(survey, address.get("log"))
        # A filter or a command must never see only a part of its range.
        plain = all(name == "log" for name, _ in address.pairs)
        preview = await self._reader.preview(survey, source) if plain else None
        stretch = preview or await self._reader.changes(survey, source, since, until)
        events = stretch.events
        if since is not None:
            events = [event for event in events if event.time >= since]
        if until is not None:
            events = [event for event in events if event.time <= until]
        found, picks = narrowed.apply(events), set(address.numbers("pick"))
        chosen = [event for event in found if event.offset in picks] if picks else found
        asked = since is not None or picks or narrowed != Filter()
        # Without a start, a command would also undo how things were set up in the first place.
        bounded = chosen and (since is not None or picks)
        adviser = Adviser(self._shell, survey, source)
        return {
            "sources": survey.sources,
            "source": source,
            "replayable": is_replayable(source.log),
            "stretch": stretch,
            "preview": preview is not None,
            "earlier": stretch.since is not None and (since is None or since < stretch.since),
            "most": MOST_CHANGES,
            "kinds": stretch.kinds,
            "chart": chart_of(found, since, until) if found else None,
            "page": address.page(found[::-1]),
            "picks": picks,
            "first": chosen[0] if asked and chosen else None,
            "last": chosen[-1] if asked and chosen else None,
            "advice": adviser.for_changes(stretch.events, chosen, narrowed) if bounded else [],
            "nearby": nearby(stretch.events, chosen) if bounded else [],
            "current_to": max(source.current_to, stretch.events[-1].time if stretch.events else 0),
            "read_at": stretch.read_at,
        }

    async def moment(self, address: Address) -> Values:
        point, name = address.point("at"), address.get("topic") or None
        survey = await self._reader.any_survey()
        source = _replayable(survey, address.get("log"))
        (moment,) = await self._reader.moments(survey, (source, point))
        state, topic = moment.cluster.state, None
        if name is None:
            tables = await asyncio.to_thread(lambda: moment.tables)
        else:
            if (topic := state.topic_named(name)) is None:
                raise UsageError(
                    f"there is no topic {name!r} at this moment; Changes tells if it was deleted"
                )
            tables = topic_tables(state, topic)
        shown = address.get("show") or next(iter(tables))
        if shown not in tables:
            raise UsageError(f"there is no list of {shown!r}; there are {', '.join(tables)}")
        return {
            "sources": [each for each in survey.sources if is_replayable(each.log)],
            "source": source,
            "cluster": moment.cluster,
            "warnings": _warnings(moment),
            "at": point.at,
            "topic": name,
            "tables": tables,
            "shown": shown,
            "page": address.page(tables[shown].matching(address.get("text"))),
            "advice": Adviser(self._shell, survey, source).for_moment(point, moment.cluster.offset, topic),
            "read_at": moment.read_at,
        }

    async def compare(self, address: Address) -> Values:
        survey, narrowed = await self._reader.any_survey(), address.filter()
        source = _replayable(survey, address.get("log"))
        other = _replayable(survey, address.get("to_log") or source.name)
        sources = [each for each in survey.sources if is_replayable(each.log)]
        values: Values = {"sources": sources, "source": source, "other": other, "page": None}
        if not address.get("from") and other is source:
            return values
        places = (source, address.point("from")), (other, address.point("to"))
        first, second = await self._reader.moments(survey, *places)
        differences = await asyncio.to_thread(diff, first.cluster.state, second.cluster.state)
        found = narrowed.apply(map(as_event, differences))
        adviser = Adviser(self._shell, survey, source)
        offsets = first.cluster.offset, second.cluster.offset
        return values | {
            "sides": (first.cluster, second.cluster),
            "warnings": list(dict.fromkeys([*_warnings(first), *_warnings(second)])),
            "kinds": {change.kind for change in differences},
            "page": address.page(found),
            "advice": adviser.for_comparison(*offsets, narrowed) if found and other is source else [],
            "read_at": min(first.read_at, second.read_at),
        }


def _source(survey: Survey, name: str) -> TimelineSurvey:
    sources = survey.sources
    if not sources:
        raise NothingToShow("This store holds no readable controller log, and no polled metadata.")
    if found := [each for each in sources if name in ("", each.name, each.log)]:
        return found[0]
    raise UsageError(f"there is no timeline {name!r}; there are {', '.join(x.name for x in sources)}")


def _replayable(survey: Survey, name: str) -> TimelineSurvey:
    if not is_replayable((source := _source(survey, name)).log):
        raise NothingToShow("Redpanda's log cannot be replayed into a state. Changes lists its commands.")
    return source


def _warnings(moment: Moment) -> list[str]:
    return [*moment.cluster.warnings, *(f"polling {each.reason}" for each in moment.cluster.unseen)]
