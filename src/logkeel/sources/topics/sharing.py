"""How replicas divide topics among themselves. No I/O.

Invariants:
- A topic goes to exactly one of the replicas that selected it, so replicas with different settings or
  permissions leave none out.
- No replica gets more than an even share, unless a topic has no other taker.
- Each topic ranks the replicas in a fixed order, so few topics move when one joins or leaves.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping


def encode_topics(names: Iterable[str]) -> bytes:
    return "\n".join(sorted(names)).encode()


def decode_topics(data: bytes) -> set[str]:
    return set(data.decode(errors="replace").split())


def share_out(offers: Mapping[str, bytes]) -> dict[str, bytes]:
    """Each member's topics, from the topics that each has selected."""
    selected = {member: decode_topics(offer) for member, offer in offers.items()}
    topics = set().union(*selected.values())
    takers = {topic: [member for member in selected if topic in selected[member]] for topic in topics}
    even_share = math.ceil(len(topics) / max(len(selected), 1))
    shares: dict[str, list[str]] = {member: [] for member in selected}
    for topic in sorted(topics, key=lambda topic: (len(takers[topic]), topic)):
        ranks = {m: (len(shares[m]) >= even_share, _rank(topic, m)) for m in takers[topic]}
        shares[min(ranks, key=ranks.__getitem__)].append(topic)
    return {member: encode_topics(share) for member, share in shares.items()}


def _rank(topic: str, member: str) -> bytes:
    return hashlib.sha256(f"{topic}\n{member}".encode()).digest()
