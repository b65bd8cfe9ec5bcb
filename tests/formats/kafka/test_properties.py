import random
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData
from logkeel.formats.kafka.properties import format_properties, parse_properties, read_properties
from tests.support.machine import RECORDED, unavailable

JAVA_READER = """
import java.io.*; import java.util.*;
public class Read {
    public static void main(String[] args) throws IOException {
        HexFormat hex = HexFormat.of();
        for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); System.out.println()) {
            Properties read = new Properties();
            read.load(new ByteArrayInputStream(hex.parseHex(lines.nextLine())));
            for (String key : read.stringPropertyNames())
                System.out.print(hex.formatHex(key.getBytes("UTF-8")) + "="
                    + hex.formatHex(read.getProperty(key).getBytes("UTF-8")) + " ");
        }
    }
}
"""
TEXT = "# comment\nnode.id = 1\ncluster.id:a\\\n    b\nname é\n"


def test_random_files_read_as_java_reads_them(tmp_path):
    java = shutil.which("java") or unavailable("java", "install a JDK 17 or later")
    pieces = [*"ab=: \t\f#!\\\\\nnt\r", "\r\n", "\\\n", " \\u00e9", " \\ud83d\\ude00", "\xe9"]
    generator = random.Random(1)
    # Java has quirks of its own for a backslash just before the end, so every file ends with a plain line.
    texts = ["".join(generator.choices(pieces, k=generator.randrange(25))) + " \n\nz=z" for _ in range(3000)]
    files = [text.encode("latin-1") for text in texts]
    (tmp_path / "Read.java").write_text(JAVA_READER)
    command = [java, "-XX:TieredStopAtLevel=1", tmp_path / "Read.java"]
    lines = "".join(data.hex() + "\n" for data in files)
    output = subprocess.run(command, input=lines, text=True, capture_output=True, check=True).stdout
    for data, line in zip(files, output.splitlines(), strict=True):
        pairs = ([bytes.fromhex(half).decode() for half in pair.split("=")] for pair in line.split())
        assert parse_properties(data) == dict(pairs), data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_make_no_difference(encoding, line_end):
    entries = read_properties(TEXT.replace("\n", line_end).encode(encoding))
    found = [(entry.line, entry.key, entry.value) for entry in entries]
    assert found == [(2, "node.id", "1"), (3, "cluster.id", "ab"), (5, "name", "é")]


def test_a_continued_last_line_needs_no_successor():
    assert parse_properties(b"a=b\\") == {"a": "b"}


def test_it_reads_what_kafka_wrote():
    found = parse_properties((RECORDED / "kraft-rich" / "log-dir" / "meta.properties").read_bytes())
    assert (found["version"], len(found["cluster.id"])) == ("1", 22)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a=1\r\npath=C:\\users\\secret", "line 2: .*four hexadecimal digits"),
        (b"a=secret\\ud83d", "line 1: .*surrogate"),
        (b"a=secret\n\n\0\0\0", "line 3: a zero byte"),
        ("a=secret\nb".encode("utf-16")[:-1], "line 2: broken UTF-16"),
    ],
)
def test_an_error_names_the_line_and_not_its_text(data, message):
    with pytest.raises(MalformedData, match=message) as failure:
        parse_properties(data)
    assert "secret" not in str(failure.value)


def escaped(text):
    units = text.encode("utf-16-be").hex(" ", 2).split()
    return "".join(chr(int(unit, 16)) if "0061" <= unit <= "007a" else f"\\u{unit}" for unit in units)


@settings(max_examples=30)
@given(
    st.dictionaries(st.text(min_size=1), st.text(), max_size=3), st.sampled_from(["=", " : ", " ", "=\\\n  "])
)
def test_any_entries_survive_a_round_trip(entries, separator):
    text = "".join(f"{escaped(key)}{separator}{escaped(value)}\n" for key, value in entries.items())
    assert parse_properties(text.encode()) == entries


@settings(max_examples=30)
@given(st.dictionaries(st.text(), st.text(), max_size=3))
def test_what_is_written_is_ascii_and_reads_back(entries):
    written = format_properties(entries)
    assert written.isascii()
    assert parse_properties(written) == entries
