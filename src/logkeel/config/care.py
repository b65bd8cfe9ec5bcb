"""The `retention:` and `verification:` sections."""

from pydantic import Field

from logkeel.config.values import Duration, PositiveDuration, Section


class RetentionSettings(Section):
    keep: PositiveDuration | None = Field(
        None, description="Every moment this far back stays restorable. Unset: nothing is pruned."
    )


class VerificationSettings(Section):
    interval: Duration = Field(21600.0, description="How often the daemon verifies each log. 0 turns it off.")
