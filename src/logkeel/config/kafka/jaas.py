"""The value of `sasl.jaas.config`: a login module and its options."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_HEAD = re.compile(r"\s*([\w.$]+)\s+(?:required|requisite|sufficient|optional)\b", re.IGNORECASE)
_OPTION = re.compile(
    r"""\s*([\w.$-]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"'“”‘’]+)(?=[\s;]|$))"""  # noqa: RUF001
)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


@dataclass(frozen=True, slots=True, kw_only=True)
class LoginModule:
    name: str  # without its package
    options: Mapping[str, str] = field(repr=False)


def parse_jaas(text: str) -> LoginModule:
    """Raises ValueError, which never repeats the text."""
    head = _HEAD.match(text)
    if not head:
        raise ValueError('expected a login module, then `required`, then options such as username="..."')
    options, position = {}, head.end()
    while option := _OPTION.match(text, position):
        quoted = option[2] if option[2] is not None else option[3]
        options[option[1]] = option[4] if quoted is None else _ESCAPE.sub(_unescape, quoted)
        position = option.end()
    rest = text[position:].strip()
    if not rest:
        raise ValueError(
            "it does not end with a semicolon; if it goes on in the next line, end this one with a backslash "
            "and nothing after it"
        )
    if not rest.startswith(";"):
        raise ValueError(f'option {len(options) + 1} is not written as name="value", in straight quotes')
    if rest.strip("; \t"):
        raise ValueError("there is text after the semicolon; give one login module, and no comment")
    return LoginModule(name=head[1].rpartition(".")[2], options=options)


def _unescape(escape: re.Match[str]) -> str:
    """Kafka reads quoted text with Java's StreamTokenizer, which has C's escapes."""
    return chr(int(escape[1], 8)) if escape[1][0] in "01234567" else _CONTROLS.get(escape[1], escape[1])
