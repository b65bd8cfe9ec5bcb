import pytest
from hypothesis import given
from hypothesis import strategies as st

from logkeel.archive.objects.keys import FORMAT_MARKER, Kind, Name, log_folder, parse_log, parse_name
from logkeel.errors import UsageError

offsets = st.integers(0, 2**63)
EXTRAS = {
    Kind.PART: {"end": offsets, "size": st.integers(0, 2**32)},
    Kind.SEGMENT: {"end": offsets, "size": st.integers(0, 2**32)},
    Kind.SNAPSHOT: {"epoch": st.integers(0, 2**31)},
    Kind.PIECE: {"epoch": st.integers(0, 2**31), "piece": st.integers(0, 999_999)},
    Kind.GAP: {"end": offsets},
    Kind.CONTEXT: {"subject": st.from_regex(r"[a-z0-9-]{1,64}", fullmatch=True)},
}
writers = st.integers(1, 2**64 - 1).map("{:016x}".format)
names = st.one_of(
    st.builds(Name, kind=st.just(kind), position=offsets, writer=writers, serial=offsets, **extra)
    for kind, extra in EXTRAS.items()
)


@given(names)
def test_a_name_parses_back(name):
    assert parse_name(str(name)) == name


def test_the_format_marker_is_no_object_of_its_timeline():
    assert parse_name(FORMAT_MARKER) is None
    assert parse_name(FORMAT_MARKER.replace("0.gap", "1.gap")).kind is Kind.GAP


@given(names, names)
def test_names_in_one_folder_sort_by_position(first, second):
    if first.kind.folder == second.kind.folder and first.position < second.position:
        assert str(first) < str(second)


@given(st.text(min_size=1))
def test_any_topic_name_stays_one_folder_below_topics(topic):
    folder = log_folder(f"topics/{topic}")
    assert folder.count("/") == 2
    assert folder.split("/")[1] not in (".", "..")
    assert parse_log(folder) == f"topics/{topic}"


@pytest.mark.parametrize("log", ["", "topics", "topics/", "../kraft", "kraft/1"])
def test_what_is_not_a_log_is_refused(log):
    with pytest.raises(UsageError):
        log_folder(log)


def test_a_folder_that_is_not_text_or_only_spells_topics_is_foreign():
    assert parse_log("topics/\udcff/") is parse_log("%74opics/") is None
    with pytest.raises(UsageError, match="not the name of a log"):
        log_folder("topics/\udcff")
