"""The entries of a plan for a Redpanda node, and their sentences. docs/reference/plan-codes.md lists them."""

from enum import StrEnum, auto

from logkeel.restore.entries import Wording


class Edit(StrEnum):
    TAIL_LEFT_OUT = auto()
    KVSTORE_REWOUND = auto()
    CONFIG_CACHE_LEFT_OUT = auto()


class Warn(StrEnum):
    EXPERIMENTAL = auto()
    RECORDS_NOT_RESTORED = auto()
    OBJECT_DAMAGED = auto()
    GAP_AT_CUT = auto()
    ONLY_NODE = auto()
    NO_NODE_CONFIG = auto()


class Refusal(StrEnum):
    TARGET_IN_USE = auto()
    NO_KVSTORE = auto()


WORDING: Wording = {
    Edit.TAIL_LEFT_OUT: "The last {count} offset(s) of the backup are left out.",
    Edit.KVSTORE_REWOUND: "The kvstore is rewound to this point. The node's identity and vote are kept.",
    Edit.CONFIG_CACHE_LEFT_OUT: "config_cache.yaml is from after this point, and is left out. Redpanda "
    "rebuilds it.",
    Warn.EXPERIMENTAL: "`restore redpanda` is experimental. It was checked against real Redpanda files, and "
    "never against a running Redpanda. Keep the old data directories, and try the result on a spare machine "
    "first.",
    Warn.RECORDS_NOT_RESTORED: "Topics come back with their configuration, and without their records.",
    Warn.OBJECT_DAMAGED: "{key} is damaged, and is not used: {detail}",
    Warn.GAP_AT_CUT: "GAP: the backup lacks offsets {first_offset} to {last_offset}, which may be from "
    "before that time.",
    Warn.ONLY_NODE: "The backup has no other node. A majority of the controller's voters must return, so "
    "this works only for a cluster of one node.",
    Warn.NO_NODE_CONFIG: "The backup lacks this node's redpanda.yaml.",
    Refusal.TARGET_IN_USE: "{detail}",
    Refusal.NO_KVSTORE: "the backup holds no node's kvstore, and Redpanda does not start from a controller "
    "log alone. `logkeel export redpanda --to DIR` writes the controller's files without one",
}
