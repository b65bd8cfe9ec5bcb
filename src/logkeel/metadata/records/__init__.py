"""The records of the KRaft log, and their bytes."""
