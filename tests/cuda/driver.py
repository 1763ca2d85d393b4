"""Controls the stand-in, which must have been preloaded, and reads its trace."""

import ctypes
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_library = ctypes.CDLL(None)
_library.stand_in_leave_free.argtypes = [ctypes.c_int, ctypes.c_size_t]
_library.stand_in_used.restype = ctypes.c_size_t
_library.stand_in_copied_on_device.restype = ctypes.c_size_t
_library.stand_in_end_trace.restype = ctypes.c_char_p

# A device, and a stream's handle, which is 0 for the device's default stream.
Stream = tuple[int, int]


def used(device: int = 0) -> int:
    """The bytes that the driver has given out."""
    return int(_library.stand_in_used(device))


def copied_on_device() -> int:
    """The bytes of all copies within a device so far."""
    return int(_library.stand_in_copied_on_device())


def leave_free(size: int, device: int = 0) -> None:
    """Takes all but `size` bytes of what is free, as another process would."""
    _library.stand_in_leave_free(device, size)


def remove_virtual_memory() -> None:
    """From now on the card cannot have expandable segments."""
    _library.stand_in_remove_virtual_memory()


def write(address: int, size: int, stream: int) -> None:
    """Writes through a pointer on some stream, as a library such as NCCL does."""
    target, handle = ctypes.c_void_p(address), ctypes.c_void_p(stream)
    _library.cudaMemsetAsync(target, 0, ctypes.c_size_t(size), handle)


@dataclass(frozen=True)
class Call:
    """A `kernel`, `draw`, `gemm`, `copy`, `record`, `wait` or `synchronize`."""

    position: int
    kind: str
    name: str
    stream: Stream
    details: dict[str, int]

    def reads(self, address: int) -> bool:
        """Only copies and products say what they read."""
        return any(self.details.get(key) == address for key in ("source", "a", "b"))


class Trace(list[Call]):
    """Calls in the order in which the host made them."""

    def of(self, kind: str, name: str = "") -> list[Call]:
        return [call for call in self if call.kind == kind and name in call.name]

    def orders(self, first: Call, second: Call) -> bool:
        """Whether a card would have to finish `first` before it starts `second`."""
        if second.position < first.position:
            return False
        streams = {first.stream}
        is_behind: dict[int, bool] = defaultdict(bool)
        for call in self[first.position : second.position]:
            match call.kind, call.name:
                case "record", _:
                    is_behind[call.details["event"]] = call.stream in streams
                case "wait", _ if is_behind[call.details["event"]]:
                    streams.add(call.stream)
                case "synchronize", "event" if is_behind[call.details["event"]]:
                    return True
                case "synchronize", "stream" if call.stream in streams:
                    return True
                case "synchronize", "device" if any(it[0] == call.stream[0] for it in streams):
                    return True
        return second.stream in streams


@contextmanager
def traced() -> Iterator[Trace]:
    """The trace is filled when the block ends."""
    trace = Trace()
    _library.stand_in_start_trace()
    try:
        yield trace
    finally:
        for position, line in enumerate(_library.stand_in_end_trace().splitlines()):
            fields = json.loads(line)
            kind, name, stream = fields.pop("kind"), fields.pop("name"), fields.pop("stream")
            trace.append(Call(position, kind, name, tuple(stream), fields))
