import random

from logkeel.base.backoff import Backoff


def test_delays_double_up_to_the_limit_and_start_over_after_a_reset():
    backoff = Backoff(first=1, limit=5, jitter=0)
    assert [backoff.next_delay() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next_delay() == 1


def test_an_outage_of_any_length_stays_at_the_limit():
    backoff = Backoff(first=1, limit=20, growth=3, jitter=0)
    assert [backoff.delay(failures) for failures in (1, 2, 3, 4, 10**9)] == [1, 3, 9, 20, 20]


def test_jitter_only_shortens_a_delay_and_follows_the_given_chance():
    def delays():
        backoff = Backoff(first=8, limit=8, jitter=0.5, chance=random.Random(1))
        return [backoff.next_delay() for _ in range(100)]

    assert 4 <= min(delays()) < 5 < 7 < max(delays()) <= 8
    assert delays() == delays()
