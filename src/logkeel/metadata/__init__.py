"""KRaft records, cluster state, replay and diff. No I/O."""
