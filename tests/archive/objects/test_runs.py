from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logkeel.archive.objects.ranges import Coverage, Span
from logkeel.archive.objects.runs import Disagreement, Mark, cut, holds, join, run_of
from tests.simulation.cluster import ModelBatch, ModelFormat

FORMAT = ModelFormat()


def run(start, end, *, records=2, history=0, epoch=None, marks=()):
    """Batches of two offsets each, with a new epoch at every tenth offset."""
    batches = (
        ModelBatch(o, o + 2, records, o, history, epoch or o // 10, False) for o in range(start, end, 2)
    )
    return run_of(Span(partition=0, start=start, end=end), (batch.framed() for batch in batches), marks)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 8)), min_size=1), st.booleans())
def test_overlapping_copies_join_into_the_log(steps, exact):
    copies, end = [], 0
    for back, length in steps:
        start = max(0, end - 2 * back)
        copies.append(run(start, start + 2 * length))
        end = max(end, copies[-1].end)
    assert join(reversed(copies), FORMAT, exact=exact) == [run(0, end)]


def test_of_a_compacted_and_a_full_copy_the_fuller_is_kept():
    compacted, full = run(0, 8, records=1), run(4, 12)
    [joined] = join([compacted, full], FORMAT, exact=False)
    assert joined.data == run(0, 4, records=1).data + full.data
    assert holds(joined, compacted, FORMAT, exact=False)
    assert not holds(compacted, full, FORMAT, exact=False)


@pytest.mark.parametrize(
    ("other", "exact"),
    [(run(4, 12, history=1), True), (run(4, 12, epoch=7), False), (run(5, 13), False), (run(5, 13), True)],
)
def test_other_bytes_epochs_or_boundaries_disagree(other, exact):
    with pytest.raises(Disagreement):
        join([run(0, 8), other], FORMAT, exact=exact)
    with pytest.raises(Disagreement):
        holds(run(0, 8), other, FORMAT, exact=exact)


def test_a_controller_log_whose_epoch_falls_at_a_seam_disagrees():
    with pytest.raises(Disagreement, match="epoch falls at offset 4"):
        join([run(0, 4, epoch=5), run(4, 8, epoch=4)], FORMAT, exact=True)


def test_a_merge_keeps_the_earliest_time_at_which_each_offset_was_seen():
    prompt = run(0, 6, marks=(Mark(2, 10, True), Mark(6, 30, True)))
    late = run(0, 8, marks=(Mark(4, 50, True), Mark(8, 60, True)))
    assert join([prompt, late], FORMAT, exact=False)[0].marks == (*prompt.marks, Mark(8, 60, True))


def test_a_cut_keeps_whole_batches_with_their_epochs_and_marks():
    whole = run(0, 30, marks=(Mark(8, 1, True), Mark(30, 2, False)))
    assert cut(whole, 9, 21, FORMAT) == replace(run(8, 22), marks=(Mark(22, 2, False),))


spans = st.builds(
    lambda partition, start, width: Span(partition=partition, start=start, end=start + width),
    st.integers(0, 1),
    st.integers(0, 20),
    st.integers(0, 6),
)


@given(st.lists(spans), spans)
def test_coverage_agrees_with_a_set_of_offsets(covered, asked):
    def offsets(some):
        return {(span.partition, offset) for span in some for offset in range(span.start, span.end)}

    assert offsets(Coverage(covered).holes([asked])) == offsets([asked]) - offsets(covered)
    assert offsets(Coverage(covered).within(asked)) == offsets([asked]) & offsets(covered)
