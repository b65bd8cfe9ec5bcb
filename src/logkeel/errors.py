"""The error tree. A class carries its exit status; a message says what is wrong, where, and what to do.

Errors that only one layer raises and catches derive from these, beside the code that raises them.
"""

from typing import ClassVar


class LogkeelError(Exception):
    """A failure that is printed as one message, without a traceback."""

    exit_status: ClassVar[int] = 1


class UsageError(LogkeelError):
    """The command line asks for something that cannot be done."""

    exit_status = 2


class ConfigError(UsageError):
    """A setting, or a file that a setting names, is wrong."""


class Refused(LogkeelError):
    """Going on could destroy data, or would need a guess."""


class StoreError(LogkeelError):
    """A request to the store failed."""


class StoreUnavailable(StoreError):
    """The store is unreachable, slow, full or throttling. A write may or may not have happened."""


class StoreDenied(StoreError):
    """The credentials are missing, wrong or expired, or do not allow the request."""


class StoreMissing(StoreError):
    """The bucket or directory does not exist."""

    exit_status = 2


class ObjectMissing(StoreError):
    """The store answered that it holds no such key."""


class SourceError(LogkeelError):
    """The cluster or its files could not be read."""


class SourceUnavailable(SourceError):
    """Waiting may cure it: no leader, no answer, or nothing there yet."""


class SourceDenied(SourceError):
    """A login, an ACL or a file permission stands in the way."""


class SourceCorrupt(SourceError):
    """Committed data in the source fails its checks."""


class SourceChanged(SourceError):
    """The source can no longer show that it continues what was read from it before."""


class MalformedData(LogkeelError):
    """Bytes do not follow the format that they should have."""


class LimitExceeded(MalformedData):
    """Data is larger than logkeel agrees to hold in memory."""


class UnsupportedVersion(LogkeelError):
    """Data or a server speaks a version that this logkeel does not know."""


class KeyUnavailable(ConfigError):
    """An object is encrypted with a key that was not given."""


class NotEncrypted(LogkeelError):
    """An object is in the clear, and the settings refuse that. It is no damage: nothing may replace it."""


class BackupDamaged(LogkeelError):
    """The backup lacks, or contradicts itself about, something that was asked of it."""
