"""Kafka's error codes as logkeel's errors, and the ACL that cures a denial."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from kio.schema.errors import ErrorCode

from logkeel.errors import LogkeelError, SourceDenied, SourceError, SourceUnavailable, UnsupportedVersion

_DENIALS = frozenset(
    {
        ErrorCode.topic_authorization_failed,
        ErrorCode.group_authorization_failed,
        ErrorCode.cluster_authorization_failed,
        ErrorCode.transactional_id_authorization_failed,
        ErrorCode.delegation_token_authorization_failed,
    }
)
# Kafka does not call these retriable, but they pass.
_PASSING = frozenset({ErrorCode.broker_not_available, ErrorCode.rebootstrap_required})


class ConnectionLost(SourceUnavailable):
    """The connection closed before the reply came. The request may or may not have been carried out."""


class ConnectionRejected(SourceDenied):
    """TLS, the login or the kind of listener does not fit the settings."""


class AclDenied(SourceDenied):
    """The login worked, and the principal lacks a permission."""


class RequestFailed(SourceError):
    """The server answered with an error that waiting will not cure."""

    def __init__(self, message: str, code: ErrorCode) -> None:
        super().__init__(message)
        self.code = code


class RequestDeferred(SourceUnavailable):
    """The server answered with an error that passes, such as a leader that has moved."""

    def __init__(self, message: str, code: ErrorCode) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True, kw_only=True)
class Acl:
    """A permission, in the words of kafka-acls. The cluster has no name."""

    operations: tuple[str, ...]
    resource: Literal["cluster", "topic", "group", "transactional-id"] = "cluster"
    name: str | None = None

    def command(self, principal: str) -> str:
        words = ["kafka-acls.sh", "--bootstrap-server", "BROKER", "--command-config", "admin.properties"]
        words += ["--add", "--allow-principal", principal]
        for operation in self.operations:
            words += ["--operation", operation]
        return shlex.join([*words, f"--{self.resource}", *([] if self.name is None else [self.name])])


DESCRIBE_CLUSTER = Acl(operations=("Describe",))


def printable(text: str, limit: int = 500) -> str:
    """A server's words, on one line and without terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in text[:limit])


def error_for(
    code: ErrorCode, action: str, *, principal: str, needs: Acl | None = None, detail: str | None = None
) -> SourceError | UnsupportedVersion:
    """The error for a code other than NONE. `action` completes "cannot ...", as in "read topic orders"."""
    problem = f"cannot {action}: Kafka answered {code.name.upper()}"
    if detail:
        problem += f" ({printable(detail)})"
    if code in _DENIALS:
        fix = f"Allow it with: {needs.command(principal)}" if needs else "Check its ACLs."
        return AclDenied(f"cannot {action}: {principal} is not authorized ({code.name.upper()}). {fix}")
    if code == ErrorCode.unsupported_version:
        return UnsupportedVersion(problem)
    if code.retriable or code in _PASSING:
        return RequestDeferred(problem, code)
    return RequestFailed(problem, code)


def combined_error(errors: Iterable[LogkeelError], problem: str) -> LogkeelError:
    """One error for a request that failed at several addresses. A denial needs a person, so it goes first."""
    errors = list(errors)
    for kind in (AclDenied, SourceDenied):
        for error in errors:
            if isinstance(error, kind):
                return type(error)(*error.args)  # a fresh one: a remembered error's traceback would grow
    if errors and all(isinstance(error, UnsupportedVersion) for error in errors):
        return errors[0]
    reasons = list(dict.fromkeys(map(str, errors)))
    more = f"; and {len(reasons) - 5} more" if len(reasons) > 5 else ""
    return SourceUnavailable(f"{problem}: {'; '.join(reasons[:5])}{more}")
