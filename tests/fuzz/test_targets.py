"""The fuzz targets without atheris, so that they keep working between its runs."""

import random

import pytest

from tests.fuzz.targets import TARGETS

EDGES = (b"\0", b"\xff", b"\x80", b"\x7f\xff\xff\xff", b"\xff" * 8, b"\xff\xff\xff\xff\x0f", b"9" * 20, b'"')


def mutated(data, generator):
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(data) + 1)
        piece = generator.choice([generator.randbytes(1), generator.choice(EDGES), data[at // 2 :][:8], b""])
        replaced = generator.choice([len(piece), len(piece), 0, generator.randrange(9)])
        data = data[:at] + piece + data[at + replaced :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_are_accepted_and_damage_ends_only_in_our_own_errors(name):
    target, generator = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    assert seeds
    for seed in seeds:
        target.parse(seed)
    target.attempt(b"")
    for _ in range(100):
        target.attempt(mutated(generator.choice(seeds), generator))
