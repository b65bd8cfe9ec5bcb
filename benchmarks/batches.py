"""Controller logs of any length, made of the small batches that a controller writes."""

import struct

from crc32c import crc32c

from logkeel.formats.kafka.batch import CRC_START
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.metadata.records import definitions as records
from logkeel.metadata.records.codec import encode

_OFFSET, _CRC, _TIMES = struct.Struct(">q"), struct.Struct(">I"), struct.Struct(">qq")
_TIMES_AT = 27


class Batches:
    """Hands out consecutive batches of one record each."""

    def __init__(self, offset, epoch):
        self.offset, self._epoch = offset, epoch
        self._noop = self._built(records.NoOpRecord())

    def noop(self, timestamp):
        return self._placed(self._noop, timestamp)

    def change(self, timestamp):
        """A block of producer ids is the smallest change that any log can take."""
        block = records.ProducerIdsRecord(broker_id=1, broker_epoch=1, next_producer_id=self.offset * 1000)
        return self._placed(self._built(block), timestamp)

    def _built(self, record):
        return bytearray(build_batch([Record(0, 0, *encode(record, 0))], leader_epoch=self._epoch))

    def _placed(self, batch, timestamp):
        _OFFSET.pack_into(batch, 0, self.offset)
        _TIMES.pack_into(batch, _TIMES_AT, timestamp, timestamp)
        _CRC.pack_into(batch, CRC_START - _CRC.size, crc32c(batch[CRC_START:]))
        self.offset += 1
        return bytes(batch)
