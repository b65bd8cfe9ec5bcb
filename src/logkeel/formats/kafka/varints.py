"""Kafka's variable-length integers: seven bits a byte, lowest first; signed ones are zigzagged."""

from logkeel.errors import MalformedData

_MAX_SHIFT = 63


def read_unsigned(data: bytes, position: int) -> tuple[int, int]:
    """The value at `position`, and the position after it."""
    try:
        byte = data[position]
        if byte < 0x80:
            return byte, position + 1
        value, shift = byte & 0x7F, 0
        while byte & 0x80:
            position += 1
            shift += 7
            byte = data[position]
            if shift == _MAX_SHIFT and byte > 1:
                raise MalformedData("a varint is wider than 64 bits")
            value |= (byte & 0x7F) << shift
    except IndexError:
        raise MalformedData("the data ends inside a varint") from None
    return value, position + 1


def read_signed(data: bytes, position: int) -> tuple[int, int]:
    if position < len(data) and (value := data[position]) < 0x80:  # most are, and a record has six
        return (value >> 1) ^ -(value & 1), position + 1
    value, position = read_unsigned(data, position)
    return (value >> 1) ^ -(value & 1), position


def unsigned(value: int) -> bytes:
    if value < 0x80:
        return value.to_bytes()
    if value < 0x4000:
        return ((value & 0x7F | 0x80) << 8 | value >> 7).to_bytes(2)
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def signed(value: int) -> bytes:
    return unsigned(value << 1 if value >= 0 else ~(value << 1))
