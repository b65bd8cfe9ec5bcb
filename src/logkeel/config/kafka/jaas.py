"""The value of `sasl.jaas.config`: a login module and its options.

All that Kafka's parser accepts is read as it reads it. Beyond that, a value without quotes may hold `/` and
`=`, where Kafka would fail.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_BLOCK_COMMENT = r"/\*.*?(?:\*/|\Z)"
_GAP = rf"(?:\s|{_BLOCK_COMMENT}|/[^\r\n]*)*+"  # to Kafka one slash starts a comment, as two do
_QUOTED = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'"""
_STOPS = r"""\s;"'“”‘’"""  # noqa: RUF001
_WORD = rf"({_QUOTED}|[^{_STOPS}=/]++)"
_VALUE = rf"({_QUOTED}|(?:(?!/\*)[^{_STOPS}])++(?=[\s;/]|\Z))"
_HEAD = re.compile(_GAP + _WORD + _GAP + _WORD, re.DOTALL)
_OPTION = re.compile(rf"{_GAP}{_WORD}{_GAP}=(?:\s|{_BLOCK_COMMENT}|//[^\r\n]*)*+{_VALUE}", re.DOTALL)
_SKIP = re.compile(_GAP, re.DOTALL)
_FLAGS = ("required", "requisite", "sufficient", "optional")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


@dataclass(frozen=True, slots=True, kw_only=True)
class LoginModule:
    name: str  # without its package
    options: Mapping[str, str] = field(repr=False)

    def is_set(self, option: str) -> bool:
        return self.options.get(option, "").lower() == "true"


def parse_jaas(text: str) -> LoginModule:
    """Raises ValueError, which never repeats the text."""
    head = _HEAD.match(text)
    if not head or _unquote(head[2]).lower() not in _FLAGS:
        raise ValueError(
            'expected a login module, then `required`, then options such as username="...", with no quotes '
            "or KafkaClient { } around it all"
        )
    options, position = {}, head.end()
    while option := _OPTION.match(text, position):
        options[_unquote(option[1])] = _unquote(option[2])
        position = option.end()
    rest = _SKIP.sub("", text[position:], count=1)
    if not rest and ";" in text[position:]:
        raise ValueError(
            "its semicolon is inside a comment; continued lines are one line, so write /* this */"
        )
    if not rest:
        raise ValueError(
            "it does not end with a semicolon; if it goes on in the next line, end this one with a backslash "
            "and nothing after it"
        )
    if not rest.startswith(";"):
        raise ValueError(f'option {len(options) + 1} is not written as name="value", in straight quotes')
    if not _SKIP.fullmatch(rest.lstrip("; \t")):
        raise ValueError(
            "there is text after the semicolon; give one login module, and start a comment with //"
        )
    return LoginModule(name=_unquote(head[1]).rpartition(".")[2], options=options)


def _unquote(word: str) -> str:
    return _ESCAPE.sub(_unescape, word[1:-1]) if word[0] in "\"'" else word


def _unescape(escape: re.Match[str]) -> str:
    """Kafka reads quoted text with Java's StreamTokenizer, which has C's escapes."""
    return chr(int(escape[1], 8)) if escape[1][0] in "01234567" else _CONTROLS.get(escape[1], escape[1])
