import random

from logkeel.archive.objects.runs import epoch_at
from logkeel.restore.cluster.tiered.remote_records import SegmentRecord, decode_remote
from logkeel.restore.cluster.tiered.seeding import plan_seed
from tests.support.builders.cluster_backups import segment


def seed_of(*segments, log_start=0, deleted=None, **options):
    return plan_seed(segments, deleted_up_to=deleted or {}, log_start=log_start, **options)


def spans(seed):
    return [(each.start, each.end) for each in seed.segments]


def test_each_epoch_starts_at_its_smallest_offset():
    seed = seed_of(segment(0, 11), segment(11, 30, {2: 11, 4: 22}), segment(30, 38, {4: 30}))
    assert (seed.epochs, seed.log_start, seed.local_start) == (((0, 0), (2, 11), (4, 22)), 0, 38)


def test_of_overlapping_uploads_one_chain_is_kept():
    first, again, longer = segment(0, 10), segment(0, 10, copy=1), segment(7, 20, {0: 7, 1: 15})
    assert spans(seed_of(longer, first, again, segment(10, 14))) == [(0, 10), (7, 20)]


def test_what_an_unclean_election_cut_off_is_not_served():
    seed = seed_of(segment(0, 10), segment(10, 30), segment(30, 40), segment(10, 20, {0: 10, 3: 12}))
    assert (spans(seed), seed.epochs, seed.end) == ([(0, 10), (10, 20)], ((0, 0), (3, 12)), 20)


def test_a_log_start_inside_a_segment_keeps_that_segment():
    seed = seed_of(segment(0, 10), segment(10, 20, {0: 10, 1: 12}), log_start=15)
    assert (spans(seed), seed.log_start, seed.epochs) == ([(10, 20)], 15, ((1, 15),))


def test_a_deleted_segment_moves_a_log_start_that_lags():
    assert seed_of(segment(5, 20), deleted={0: 10}).log_start == 10


def test_offsets_go_on_after_every_segment_has_expired():
    seed = seed_of(deleted={0: 10, 2: 30})
    assert (seed.log_start, seed.end) == (30, 30)


def test_another_upload_stands_in_for_a_missing_one():
    lost = segment(10, 20)
    seed = seed_of(segment(0, 10), lost, segment(8, 20), missing={lost.id})
    assert (spans(seed), seed.holes) == ([(0, 10), (8, 20)], [])


def test_a_point_in_time_leaves_later_segments_out():
    assert spans(seed_of(segment(0, 10, at=100), segment(10, 20, at=300), at=200)) == [(0, 10)]


def random_uploads(chance):
    """Leaders take turns. Each cuts its own segments, and an unclean one first drops part of the log."""
    epochs, uploads, tiered = [], [], 0
    for epoch in sorted(chance.sample(range(12), chance.randint(1, 5))):
        if chance.random() < 0.2:
            del epochs[chance.randint(0, len(epochs)) :]
        epochs += [epoch] * chance.randint(0, 15)
        start = max(0, min(tiered, len(epochs)) - chance.choice((0, 0, 3)))
        while (end := start + chance.randint(1, 8)) <= len(epochs):
            held = {each: epochs.index(each, start) for each in sorted(set(epochs[start:end]))}
            uploads.append(segment(start, end, held, copy=len(uploads)))
            start = tiered = end
    return uploads


def test_kafkas_cleanup_finds_nothing_to_delete_and_every_offset_has_a_segment():
    chance, served = random.Random(7), 0
    for _ in range(3000):
        uploads = random_uploads(chance)
        known = [each for each in uploads if chance.random() > 0.1]
        missing = {each.id for each in known if chance.random() < 0.1}
        seed = seed_of(*known, log_start=chance.choice((0, chance.randint(0, 30))), missing=missing)
        told = [each for each in map(decode_remote, seed.announcements()) if isinstance(each, SegmentRecord)]
        assert seed.log_start <= seed.local_start <= seed.end
        for record in told:
            assert record.segment.id not in missing
            assert record.last_offset >= seed.log_start
            assert max(each.epoch for each in record.epochs) >= seed.epochs[0][0]
        if told:
            # A new leader moves the log start to the first segment that has its earliest epoch.
            earliest = (each for each in told if seed.epochs[0][0] in {entry.epoch for entry in each.epochs})
            assert min(each.start_offset for each in earliest) <= seed.log_start
        for offset in range(seed.log_start, seed.local_start):
            epoch = epoch_at(seed.epochs, offset)
            starts = ((entry.offset, each) for each in told for entry in each.epochs if entry.epoch == epoch)
            found = [(start, n, each) for n, (start, each) in enumerate(starts) if start <= offset]
            assert max(found)[2].last_offset >= offset
            served += 1
    assert served > 20_000
