"""Jericho's C library, called directly: `FrotzEnv` is slow to build and loads all of NumPy."""

import _ctypes
import ctypes
import os
from ctypes import c_char_p, c_int, c_long, c_short, c_void_p

_SAVE_BYTES = 1 << 18  # twice the largest dynamic memory, and the stack
_STACK_BYTES = 2048
_QUIT_OPCODE = 10

Snapshot = tuple[bytes, bytes, list[object], tuple[int, int, int]]

_libc = ctypes.CDLL(None)
_libc.realloc.restype = c_void_p
_libc.realloc.argtypes = (c_void_p, ctypes.c_size_t)


class _FrotzSetup(ctypes.Structure):
    """The start of Frotz's `f_setup`."""

    _fields_ = (("_flags", c_int * 15), ("_names", c_void_p * 3), ("typed_names", c_void_p * 2))


class _ZObject(ctypes.Structure):
    """Jericho's `zobject`."""

    _fields_ = (
        ("_name", ctypes.c_char * 68),
        ("parent", c_int),
        ("_relatives", c_int * 2),
        ("attributes", ctypes.c_uint32),
        ("_properties", ctypes.c_char * 16),
    )


def detach_standard_streams() -> None:
    """Redirect standard input and output to the null device, since the library uses them."""
    for fd in 0, 1:
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)


def _view_memory(address: int | None, size: int) -> memoryview:
    return memoryview((ctypes.c_ubyte * size).from_address(address or 0)).cast("B")


class Frotz:
    """One game. The library keeps it in global variables, so a process has one open at a time."""

    def __init__(self, library_path: str, story_path: str, seed: int) -> None:
        self.lib = lib = ctypes.PyDLL(library_path)
        lib.setup.restype = lib.step.restype = c_char_p
        lib.setup.argtypes = (c_char_p, c_int, c_char_p, ctypes.c_size_t)
        lib.get_score.restype = c_short
        lib.getRngA.restype = c_long
        lib.setRng.argtypes = (c_long, c_int, c_int)
        lib.object_address.restype = ctypes.c_ushort
        with open(story_path, "rb") as file:
            self._rom = file.read()
        path = story_path.encode(errors="surrogateescape")
        self.opening_text: bytes = lib.setup(path, seed, self._rom, len(self._rom))
        self.max_score: int = lib.get_max_score()
        self.memory = _view_memory(c_void_p.in_dll(lib, "zmp").value, lib.getRAMSize())
        self._stack = _view_memory(ctypes.addressof(c_int.in_dll(lib, "stack")), _STACK_BYTES)
        self._registers: list[c_void_p | ctypes.c_ushort | ctypes.c_ubyte] = [
            *(c_void_p.in_dll(lib, name) for name in ("pcp", "sp", "fp")),
            ctypes.c_ushort.in_dll(lib, "frame_count"),
            ctypes.c_ubyte.in_dll(lib, "next_opcode"),
        ]
        self._halted = c_int.in_dll(lib, "emulator_halted")

        self._save_buffer = ctypes.create_string_buffer(_SAVE_BYTES)
        c_void_p.in_dll(lib, "save_buff").value = ctypes.addressof(self._save_buffer)
        ctypes.c_bool.in_dll(lib, "use_squetzal").value = True

        # `script` copies the typed line over a file name, however short that name was.
        names = _FrotzSetup.in_dll(lib, "f_setup").typed_names
        names[:] = [_libc.realloc(name, 512) for name in names]

        # The library's handler of the quit opcode returns, and execution would continue after it.
        self._has_quit = False
        self._quit_callback = ctypes.PYFUNCTYPE(None)(self._handle_quit)
        opcodes = (c_void_p * 16).in_dll(lib, "op0_opcodes")
        opcodes[_QUIT_OPCODE] = ctypes.cast(self._quit_callback, c_void_p)

    def step(self, line: bytes) -> bytes:
        """Send a line of input, and return the output."""
        text: bytes = self.lib.step(line + b"\n")
        return text

    def get_end_reason(self) -> str | None:
        if self.lib.victory():
            return "victory"
        if self._halted.value:
            return "quit" if self._has_quit else "env_error"
        return "game_over" if self.lib.game_over() else None

    def take_snapshot(self) -> Snapshot:
        """Return the machine's whole state. Call it between steps."""
        lib = self.lib
        rng = lib.getRngA(), lib.getRngInterval(), lib.getRngCounter()
        registers: list[object] = [register.value for register in self._registers]
        return self.memory.tobytes(), self._stack.tobytes(), registers, rng

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        self.memory[:], self._stack[:], registers, rng = snapshot
        for register, value in zip(self._registers, registers, strict=True):
            register.value = value  # type: ignore[assignment]
        self.lib.setRng(*rng)
        self._halted.value = self._has_quit = False

    def get_special_addresses(self) -> list[int]:
        """Return the addresses that Jericho tracks in this story, outside the object table."""
        addresses = ctypes.POINTER(ctypes.c_ushort).in_dll(self.lib, "special_ram_addrs")
        return [addresses[i] for i in range(self.lib.get_special_ram_size())]

    def list_tracked_fields(self, object_count: int) -> list[tuple[bool, bytes]]:
        """Return whether Jericho tracks each object's parent, and which of its first 32 flags.

        Jericho exposes that only by zeroing the rest, such as the thief and the visited flags.
        """
        probe = (_ZObject * (object_count + 1)).from_buffer_copy(
            bytes(_ZObject(parent=1, attributes=0xFFFFFFFF)) * (object_count + 1)
        )
        self.lib.clean_world_objs(probe)
        return [(o.parent != 0, o.attributes.to_bytes(4, "little")) for o in probe[1:]]

    def close(self) -> None:
        """Unload the library, which resets its global variables."""
        self.lib.shutdown()
        _ctypes.dlclose(self.lib._handle)
        del self._quit_callback  # which refers back to this object

    def _handle_quit(self) -> None:
        self._halted.value = self._has_quit = True
