"""Hypothesis strategies for the numbers that Kafka's formats hold."""

from hypothesis import strategies as st

INT16, INT32, INT64 = (st.integers(-(2**bits), 2**bits - 1) for bits in (15, 31, 63))
OFFSETS = st.integers(0, 10**18 - 1)
