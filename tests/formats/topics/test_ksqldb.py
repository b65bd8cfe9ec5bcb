import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData
from logkeel.formats.topics.ksqldb import decode_command, encode_line, parse_file, topic_of_file

FIRST = (b'"stream/`A:B`/create"', rb'{"statement":"CREATE STREAM `A:B`\n WITH (X=\"a:b\");"}')
SECOND = ('"table/`Ö\\"`/create"'.encode(), '{"statement":"CREATE TABLE \u2028\x85Ö;"}'.encode())
ONE, TWO = b":".join(FIRST), b":".join(SECOND)


@pytest.mark.parametrize(
    "data",
    [
        ONE + b"\n" + TWO + b"\n",
        ONE + b"\n" + TWO,
        ONE + b"\r\n" + TWO + b"\r\n\r\n",
        ONE + b"\r" + TWO + b"\r\x1a",
        b"\n  " + ONE + b" \t\n \n" + TWO,
        codecs.BOM_UTF8 + ONE + b"\n" + codecs.BOM_UTF8 + TWO,
        (ONE + b"\r\n" + TWO).decode().encode("utf-16"),
    ],
)
def test_a_file_gives_the_same_bytes_however_it_was_saved(data):
    assert [(command.key, command.value) for command in parse_file(data)] == [FIRST, SECOND]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (ONE[:-3], "its value is not JSON"),
        (ONE + TWO, "its value is not JSON"),
        (TWO.decode().encode("latin-1", errors="replace"), "not UTF-8"),
        (b"stream/A/create:{}", "not of the form"),
        (b'"hunter2":{"statement":"x"}', "its key is not of the form"),
        (b'"a/b/c":{"password":"hunter2"}', '"statement"'),
        (b'"a/b/c":' + b"[" * 100_000, "nested too deeply"),
        (b"\0" * 100, "not of the form"),
    ],
    ids=range(8),
)
def test_a_corrupt_line_is_named_by_number_and_never_quoted(line, problem):
    with pytest.raises(MalformedData, match=f"^line 3: .*{problem}") as caught:
        parse_file(b"\r\n".join([ONE, b"", line, TWO]))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        (*FIRST, "colon"),
        (SECOND[0], b'{\n"statement":"x"}', "line break"),
        (SECOND[0], None, "no value"),
        (None, SECOND[1], "no key"),
        (SECOND[0], b'{"statement":"\xff"}', "not UTF-8"),
    ],
)
def test_a_record_that_ksqldb_would_misread_gets_no_line(key, value, problem):
    with pytest.raises(MalformedData, match=problem):
        encode_line(key, value)


@pytest.mark.parametrize(
    ("query", "number"), [("CSAS_A_B_2_17", 17), ("INSERTQUERY_5", 5), ("MY_OWN_ID_2024", 0), ("CTAS_T_", 0)]
)
def test_only_a_generated_query_id_has_a_number(query, number):
    value = b'{"statement":"x","plan":{"queryPlan":{"queryId":"%s"}}}' % query.encode()
    assert decode_command(SECOND[0], value).query_number == number


def test_ksqldbs_file_name_tells_the_topic():
    topic = "_confluent-ksql-default__command_topic"
    assert topic_of_file(f"backup_{topic}_1700000000000.bak") == topic
    assert topic_of_file("commands.txt") is None


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.text(st.characters(codec="utf-8", exclude_characters=":")), st.text()), max_size=3)
)
def test_any_commands_survive_a_round_trip_through_a_file(commands):
    commands = [(f"stream/{name}/create", statement) for name, statement in commands]
    lines = (
        encode_line(*(json.dumps(part, ensure_ascii=False).encode() for part in (key, {"statement": text})))
        for key, text in commands
    )
    assert [(each.command_id, each.statement) for each in parse_file(b"".join(lines))] == commands
