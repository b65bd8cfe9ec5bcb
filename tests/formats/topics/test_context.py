from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.formats.topics.context import TieredTopic, TopicContext, decode_context, encode_context
from tests.support.builders.batch_strategies import INT32, OFFSETS

SETTINGS = st.dictionaries(st.text(), st.text(), max_size=2)
STARTS = st.dictionaries(INT32, OFFSETS, max_size=2)
TIERED = st.dictionaries(st.text(), st.builds(TieredTopic, log_starts=STARTS), max_size=2)


@settings(max_examples=30)
@given(st.builds(TopicContext, overrides=SETTINGS, effective=SETTINGS, log_starts=STARTS, tiered=TIERED))
def test_any_context_survives_a_round_trip(context):
    assert decode_context(encode_context(context)) == context
