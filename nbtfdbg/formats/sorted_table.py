"""The sorted key-value file, LevelDB's table format, in which a checkpoint keeps its index."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

import cramjam

from nbtfdbg.formats.checksums import masked_crc32c

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)  # the last bytes of the file
MOST_KEY_BYTES = 256 * 2**20  # of all keys, which may each repeat most of the one before
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")  # after each block: how it is compressed, and its checksum
_PLAIN, _SNAPPY = 0, 1
_MOST_SNAPPY_RATIO = 22  # its longest copy makes 64 bytes from 3
_BLOCK_BYTES = 2**16


def read_varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise ValueError("it is damaged: a number in it has no end")


def varints(numbers: Iterable[int]) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number >= 0x80:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def read_table(file: BinaryIO) -> dict[bytes, bytes]:
    """Every entry. Raises `ValueError` with the cause if the file is not whole."""
    end = file.seek(0, io.SEEK_END) - _FOOTER_BYTES
    file.seek(max(end, 0))
    footer = file.read()
    if end < 0 or not footer.endswith(MAGIC):
        raise ValueError("it is cut short, or is not a checkpoint")
    stream = io.BytesIO(footer)
    _, _, offset, size = (read_varint(stream) for _ in range(4))
    entries, key_bytes, position = {}, 0, 0
    for _, handle in _entries(_read_block(file, offset, size, range(end))):
        stream = io.BytesIO(handle)
        offset, size = read_varint(stream), read_varint(stream)
        for key, value in _entries(_read_block(file, offset, size, range(position, end))):
            entries[key] = value
            key_bytes += len(key)
            if key_bytes > MOST_KEY_BYTES:
                raise ValueError("its names take more than the limit of 256 MiB")
        position = offset + size
    return entries


def _read_block(file: BinaryIO, offset: int, size: int, allowed: range) -> bytes:
    if offset not in allowed or offset + size + _TRAILER.size > allowed.stop:
        raise ValueError("it is damaged: a block is out of place")
    file.seek(offset)
    block = file.read(size)
    compression, checksum = _TRAILER.unpack(file.read(_TRAILER.size))
    if masked_crc32c(block + bytes([compression])) != checksum:
        raise ValueError(f"it is damaged: the block at byte {offset} fails its checksum")
    if compression == _PLAIN:
        return block
    if compression != _SNAPPY or read_varint(io.BytesIO(block)) > size * _MOST_SNAPPY_RATIO:
        raise ValueError("a block is compressed in an unknown way")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(f"it is damaged: a block does not decompress ({error})") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A block ends with the offsets of some entries, which serve a search, and their count."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, added, size = (read_varint(stream) for _ in range(3))
        if shared > len(key) or stream.tell() + added + size > end:
            raise ValueError("it is damaged: an entry overruns its block")
        key = key[:shared] + stream.read(added)
        yield key, stream.read(size)


def write_table(file: BinaryIO, entries: Mapping[bytes, bytes]) -> None:
    index, block, size = [], [], 0
    for count, (key, value) in enumerate(sorted(entries.items()), 1):
        block.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_BYTES or count == len(entries):
            index.append((key, _write_block(file, block)))
            block, size = [], 0
    handles = _write_block(file, []) + _write_block(file, index)
    file.write(handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC)


def _write_block(file: BinaryIO, entries: list[tuple[bytes, bytes]]) -> bytes:
    """Gives the block's handle: where it is, and how long."""
    body, starts = bytearray(), []
    for key, value in entries:
        starts.append(len(body))
        body += varints([0, len(key), len(value)]) + key + value
    starts = starts or [0]
    body += struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))
    handle = varints([file.tell(), len(body)])
    file.write(body + _TRAILER.pack(_PLAIN, masked_crc32c(bytes(body) + bytes([_PLAIN]))))
    return handle
