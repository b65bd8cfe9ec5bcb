import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logkeel.base.times import format_age, format_time, iso_time, parse_duration, parse_time
from logkeel.errors import UsageError

NOW = datetime(2026, 3, 1, 14, 13, 11, tzinfo=UTC)


@pytest.fixture(scope="module", autouse=True)
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T14:03:11Z",
        "2026-03-01t14:03:11z",
        "2026-03-01 14:03:11 UTC",
        "2026-03-01 15:03:11",
        "2026-03-01T15:03:11",
        " 2026-03-01  15:03:11\n",
        "2026-03-01 16:03:11+02:00",
        "2026-03-01 9:03:11 -0500",
        "2026-03-01 16:03:11 UTC+02:00",
        "[2026-03-01 15:03:11,000]",
        "20260301T140311Z",
        "15:03:11",
        "14:03:11Z",
        "today 15:03:11",
        "10m ago",
        "10 minutes ago",
        "9m 60s AGO",
        "10m",
        "-10m",
        "now-10m",
        "1772373791",
        "1772373791000",
    ],
)
def test_a_moment_can_be_typed_in_many_ways(text):
    assert iso_time(parse_time(text, NOW)) == "2026-03-01T14:03:11.000Z"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2026-03-01T14:13:11.000Z"),
        ("2026-03-01", "2026-02-28T23:00:00.000Z"),
        ("2026-07-01 12:00", "2026-07-01T10:00:00.000Z"),
        ("yesterday 23:50", "2026-02-28T22:50:00.000Z"),
        ("1.5h ago", "2026-03-01T12:43:11.000Z"),
    ],
)
def test_what_is_left_out_is_local_and_zero(text, meant):
    assert iso_time(parse_time(text, NOW)) == meant


@pytest.mark.parametrize(
    "text",
    ["", "soon", "105", "1M ago", "10 ago", "01/03/2026", "2026-02-30", "25:00", "14:03 EST", "9999999w ago"],
)
def test_what_would_need_a_guess_is_refused_with_examples(text):
    with pytest.raises(UsageError, match=r"is not a time.*10m ago"):
        parse_time(text, NOW)


@pytest.mark.parametrize("text", ["2026-10-25 02:30", "2026-03-29 02:30"])
def test_a_local_time_that_comes_twice_or_never_needs_its_zone(text):
    with pytest.raises(UsageError, match="the clocks change"):
        parse_time(text, NOW)
    assert parse_time(f"{text}+01:00") - parse_time(f"{text}+02:00") == 3_600_000


def test_a_time_of_day_that_is_still_to_come_is_not_taken_for_the_end_of_the_backup():
    with pytest.raises(UsageError, match="yesterday 23:50"):
        parse_time("23:50", NOW)


@given(st.integers(0, 4 * 10**12))
def test_a_printed_time_is_read_back_exactly(ms):
    assert parse_time(format_time(ms)) == parse_time(iso_time(ms)) == ms


@given(st.text("0123456789 :-+.,TZmsdhago[]٣", max_size=30))
def test_any_text_is_a_time_or_a_usage_error(text):
    try:
        assert isinstance(parse_time(text, NOW), int)
    except UsageError as error:
        assert error.exit_status == 2


def test_a_producers_absurd_timestamp_is_still_printed():
    assert format_time(2**62) == f"{2**62} ms after 1970"
    assert iso_time(2**62) is None


@pytest.mark.parametrize(
    ("text", "seconds"), [("250ms", 0.25), ("90", 90), ("1h 30m", 5400), ("30 days", 2_592_000), ("2H", 7200)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "1M", "1y", "-5m", "5m or so", "1,5h"])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


def test_an_age_has_a_unit_that_suits_it():
    ages = [format_age(seconds) for seconds in (-1, 90, 600, 36_000, 864_000)]
    assert ages == ["0.0 s", "90.0 s", "10 min", "10 h", "10 days"]
