from logkeel.formats.kafka.batch import read_header
from logkeel.formats.kafka.records import Producer, Record, build_batch, build_marker
from logkeel.formats.kafka.transactions import Transactions


def play(script):
    """A word an offset: `a` is a record of producer a, `a'` one in its next epoch, `a+` and `a-` markers."""
    transactions, headers = Transactions(), []
    for offset, word in enumerate(script.split()):
        if word == "hole":
            transactions.pass_hole(0, offset + 1)
            continue
        producer, epoch = ord(word[0]), word.count("'")
        if word[-1] in "+-":
            who = {"producer_id": producer, "producer_epoch": epoch, "leader_epoch": 0}
            batch = build_marker(commit=word[-1] == "+", offset=offset, timestamp=0, **who)
        else:
            who = Producer(id=producer, epoch=epoch, base_sequence=0, transactional=True)
            batch = build_batch([Record(offset, 0, None, b"")], producer=who)
            headers.append(read_header(batch))
        transactions.observe(0, read_header(batch), batch)
    return transactions, [header.base_offset for header in headers if transactions.committed(0, header)]


def test_interleaved_transactions_each_follow_their_own_marker():
    transactions, committed = play("a b a b- b a+ b+ a b a- c")

    assert committed == [0, 2, 4]
    assert transactions.aborted_records == 2
    assert [each.first_offset for each in transactions.open] == [8, 10]


def test_a_marker_may_carry_the_next_epoch_or_end_nothing():
    assert play("a+ a a'+ a' a''- a''-")[1] == [1]


def test_a_transaction_whose_marker_may_be_in_a_hole_is_not_taken_for_committed():
    transactions, committed = play("a hole a a+")

    assert committed == [2]
    assert [each.first_offset for each in transactions.undecided] == [0]


def test_a_later_epochs_commit_does_not_revive_records_whose_marker_was_compacted_away():
    assert play("a a' a'+")[1] == [1]
