"""The `retention:` and `verification:` sections."""

from typing import Annotated

from pydantic import Field

from logkeel.archive.rules.flush_policy import MIB
from logkeel.config.values import Duration, PositiveDuration, Section, Size, TextList, unit_needed


class RetentionSettings(Section):
    keep: Annotated[PositiveDuration, unit_needed("30d or 12h")] | None = Field(
        None, description="Every moment this far back stays restorable. Unset: nothing is pruned."
    )
    exclude: TextList = Field(
        (), description="Names and globs of topics that are never pruned, beside those that never are."
    )
    interval: PositiveDuration | None = Field(
        None, description="Time between the daemon's passes. Default: a quarter of `keep`, at most an hour."
    )

    def pass_interval(self) -> float | None:
        """None if retention is off."""
        return None if self.keep is None else self.interval or min(max(self.keep / 4, 1.0), 3600.0)


class VerificationSettings(Section):
    interval: Duration = Field(21600.0, description="How often the daemon verifies each log. 0 turns it off.")
    budget: Size = Field(
        256 * MIB,
        validate_default=True,
        description="About how much of a log one round reads back, and replays. Later rounds take the rest.",
    )
