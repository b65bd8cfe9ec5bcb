from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.kafka.access import Address, parse_address

NAMES = st.lists(st.text("az09-_", min_size=1, max_size=63), min_size=1, max_size=3).map(".".join)


@settings(max_examples=30)
@given(
    st.builds(Address, host=NAMES | st.ip_addresses().map(str), port=st.integers(1, 65535)),
    st.sampled_from(["", "1@", "SASL_SSL://"]),
)
def test_any_address_survives_a_round_trip(address, prefix):
    assert parse_address(f"{prefix}{address}") == address
