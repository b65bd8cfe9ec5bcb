"""Reading the fields that Redpanda's two serializers, `adl` and `serde`, have in common."""

from uuid import UUID

from logkeel.errors import MalformedData


class Fields:
    """A position in little-endian data. Reading past the end raises `MalformedData`."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    @property
    def left(self) -> int:
        return len(self._data) - self._position

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise MalformedData("a field reaches past the end of its data")
        self._position += size
        return self._data[self._position - size : self._position]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little", signed=True)

    def count(self) -> int:
        """The length of a vector, whose items take a byte at least."""
        count = self.integer(4)
        if not 0 <= count <= self.left:
            raise MalformedData("a list is longer than its data")
        return count

    def present(self) -> bool:
        """The flag before an optional value."""
        return bool(self.integer(1))

    def blob(self) -> bytes:
        return self.take(self.integer(4))

    def text(self) -> str:
        return self.blob().decode(errors="backslashreplace")

    def uuid(self) -> str:
        """In the form that the admin API prints."""
        return str(UUID(bytes=self.take(16)))

    def envelope(self) -> "Fields":
        """A `serde` struct. Newer versions only add fields at its end, so its version does not matter."""
        self.take(2)
        return Fields(self.blob())
