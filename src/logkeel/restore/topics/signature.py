"""How a restore knows its own batches, with no state outside the topic.

An idempotent producer may start at any epoch. Clients start at 0, so these two serve as a signature.
"""

DATA_EPOCH = 0x4C4B
FILLER_EPOCH = 0x4C46
"""Of markers and records that only use up offsets."""
