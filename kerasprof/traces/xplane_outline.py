"""What can be told of an XSpace in a moment, without reading its events."""

from kerasprof.traces.protos import message_class

_BYTES_PER_EVENT = 25


class Outline:
    """The size of a trace, and the programs in it. Training waits while these are found."""

    def __init__(self, data: bytes) -> None:
        planes = message_class("XSpaceNames").FromString(data).planes
        self._data = data
        self._program_keys = {
            entry.key
            for plane in planes
            for entry in plane.stat_metadata
            if entry.value.name == b"program_id"
        }
        # The file's own size won't do: it holds every compiled program of the process.
        self.events = sum(len(line) for plane in planes for line in plane.lines) // _BYTES_PER_EVENT

    def may_have_run(self, program: int) -> bool:
        """Whether the bytes by which an event names this XLA program are anywhere in the trace."""
        stat = message_class("XStat")
        values = {"uint64_value": program % 2**64}, {"int64_value": program}
        stats = (stat(metadata_id=key, **value) for key in self._program_keys for value in values)
        return any(encoded.SerializeToString() in self._data for encoded in stats)
