from hypothesis import given
from hypothesis import strategies as st

from logkeel.stores.azure.blob_names import blob_name, key_of, start_of

NAMES = st.lists(st.text("a.\\-~", min_size=1, max_size=3), min_size=1, max_size=3).map("/".join)


@given(NAMES, NAMES, NAMES)
def test_a_key_comes_back_and_a_listing_never_starts_past_one_that_is_wanted(folder, one, other):
    folder += "/"
    after, key = sorted([folder + one, folder + other])
    name = blob_name(key)
    assert "\\" not in name and not any(part.endswith(".") for part in name.split("/"))
    assert key_of(name, folder) == key
    assert key == after or name > start_of(after, folder)


def test_usual_keys_are_their_own_names():
    key = "prod.eu/topics/a.b%2E/000001/timeline.json"
    assert blob_name(key) == start_of(key, "prod.eu/") == key
