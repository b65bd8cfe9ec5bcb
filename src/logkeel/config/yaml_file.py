"""Reading a YAML configuration as people save it, and remembering the line of each key."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from logkeel.base.decoding import decode_text, line_of
from logkeel.config.yaml_composer import CheckingComposer, RefusedNode
from logkeel.errors import ConfigError

KeyPath = tuple[str, ...]
_MAX_BYTES = 2**20
_MAX_DEPTH = 8
_PASTED = {
    re.compile(r"[ -]*(?:\w+: *)?[\xa0\u200b\u202f\ufeff]"): (
        "this has a no-break or invisible space, as text from a web page may; type an ordinary one"
    ),
    re.compile(r"(?:kafkastore\.)?(?:bootstrap|security|sasl|ssl)\.[a-z.]+ *="): (
        "this is a Kafka client's setting, and the configuration is YAML; name a client's file in "
        "kafka.properties_file, or in the variable LOGKEEL_KAFKA__PROPERTIES_FILE"
    ),
    re.compile(r"```"): "remove the ``` lines, which belong to Markdown",
    re.compile(r"[ -]*(?:\w+: *)?[\u2018\u201c\u201e]"): "use straight quotes in place of curly ones",
}
_BAD_ESCAPE = "an escape here names no character; put a value with backslashes in single quotes"
_SECRET_KEY = re.compile(r"(?:password|secret|secret_access_key|token)\Z")
_TIGHT_COMMENT = re.compile(r"[ \t]+#\S")
_VARIABLE = re.compile(r"\$\{[A-Za-z_]\w*(?::[^{}]*)?\}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    values: dict[str, object]
    lines: dict[KeyPath, int]


def read_yaml(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the configuration file {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than 1 MiB, so it is not a configuration file")
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{path}, line {line_of(error)}: this is not UTF-8; save the file as UTF-8"
        ) from None
    return parse_yaml(text, str(path))


def parse_yaml(text: str, origin: str, *, sections: bool = True) -> Document:
    """Every scalar stays text, so that `0123`, `no` and `1e3` reach their setting as they were typed.

    A key with no value, or with "" as templates render that, is left out. `sections` is false for the
    inside of one section.
    """
    for number, content in enumerate(text.split("\n"), 1):
        for pattern, advice in _PASTED.items():
            if pattern.match(content):
                raise ConfigError(f"{origin}, line {number}: {advice}")
    try:
        roots = _documents(text, origin)
        if len(roots) > 1:
            raise _at(origin, roots[1], "a second document starts here; a configuration is one")
        if not roots:
            return Document(values={}, lines={})
        if not isinstance(roots[0], yaml.MappingNode):
            raise _at(origin, roots[0], "expected sections such as `store:`")
        reader = _Reader(origin, sections)
        return Document(values=reader.mapping(roots[0], ()), lines=reader.lines)
    except yaml.MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = error.problem_mark
        if mark is None or (error.context_mark and "could not find" in str(error.problem)):
            mark = error.context_mark
        line = mark.line + 1 if mark else 1
        raise ConfigError(f"{origin}, line {line}: {_syntax_advice(error)}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin} is not YAML: it holds control characters") from None


def _documents(text: str, origin: str) -> list[yaml.Node]:
    loader, roots = CheckingComposer(text), []
    try:
        while loader.check_node():
            if (root := loader.get_node()) and not _is_blank(root):
                roots.append(root)
        loader.require_anchors_used()
    except RefusedNode as error:
        raise ConfigError(f"{origin}, line {error.line}: {error}") from None
    except (ValueError, OverflowError):  # the scanner does not check the range of a number
        raise ConfigError(f"{origin}, line {loader.line + 1}: {_BAD_ESCAPE}") from None
    return roots


class _Reader:
    def __init__(self, origin: str, sections: bool) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._origin = origin
        self._sections = sections

    def mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, object]:
        own: dict[str, int] = {}
        for key, value in node.value:
            self._check_key(key)
            if node.flow_style and _is_blank(value) and not _has_colon(key, value):
                problem = "expected `key: value`, with a space after the colon; quote a value with a comma"
                raise _at(self._origin, key, problem)
            if _is_blank(value) and _SECRET_KEY.search(key.value) and _comment_follows(value):
                raise _at(self._origin, key, "a value that starts with # must be in quotes")
            if key.value in own:
                raise _at(self._origin, key, f"{key.value} is set already on line {own[key.value]}")
            own[key.value] = key.start_mark.line + 1
        node = yaml.MappingNode(node.tag, list(node.value))
        yaml.SafeLoader("").flatten_mapping(node)
        values: dict[str, object] = {}
        for key, value in node.value:
            self._check_key(key)  # it may have come with a merge
            self.lines[(*path, key.value)] = key.start_mark.line + 1
            if self._sections and not path and _is_blank(value):
                values[key.value] = {}  # a bare `topics:` asks for that section with its defaults
            elif not value.tag.endswith(":null") and not (value.tag.endswith(":str") and value.value == ""):
                values[key.value] = self._value(value, (*path, key.value))
        return values

    def _value(self, node: yaml.Node, path: KeyPath) -> object:
        if len(path) > _MAX_DEPTH:  # aliases can nest deeper than the text does
            raise _at(self._origin, node, "this nests too deeply")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, str(index))) for index, item in enumerate(node.value)]
        if _VARIABLE.search(node.value):
            problem = "${...} is not expanded; set this key by its LOGKEEL_ variable, or from a file"
            raise _at(self._origin, node, problem)
        return self._text(node).rstrip("\n")  # which `|` and `>` add

    def _check_key(self, key: yaml.Node) -> None:
        if not isinstance(key, yaml.ScalarNode) or self._text(key) != key.value:
            raise _at(self._origin, key, "a key must be a plain word; is a template left unfilled?")

    def _text(self, node: yaml.Node) -> str:
        """JSON, which is YAML too, escapes a character beyond U+FFFF as two halves."""
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise _at(self._origin, node, _BAD_ESCAPE) from None


def _is_blank(node: yaml.Node) -> bool:
    return node.tag.endswith(":null") and node.value == ""


def _has_colon(key: yaml.Node, blank: yaml.Node) -> bool:
    text = key.end_mark.buffer or ""
    return ":" in text[key.end_mark.pointer : blank.end_mark.pointer]


def _comment_follows(blank: yaml.Node) -> bool:
    """One with no space after its sign, which is more likely the value."""
    return bool(_TIGHT_COMMENT.match(blank.end_mark.buffer or "", blank.end_mark.pointer))


def _at(origin: str, node: yaml.Node, problem: str) -> ConfigError:
    return ConfigError(f"{origin}, line {node.start_mark.line + 1}: {problem}")


def _syntax_advice(error: yaml.MarkedYAMLError) -> str:
    problem = f"{error.context or ''} {error.problem or ''}"
    if "'\\t'" in problem:
        return "YAML allows no tabs here; use spaces"
    if re.search("alias|anchor|tag|block scalar|cannot start any token", problem):
        return "a value that starts with &, *, !, |, >, @, % or ` must be in quotes"
    if "mapping values are not allowed" in problem or "block" in problem:
        return "this line is indented wrongly, or a value with `: ` or brackets in it needs quotes"
    if "could not find expected ':'" in problem:
        return "expected `key: value`, with a space after the colon"
    return "this is not valid YAML; check quotes and brackets here and just above"
