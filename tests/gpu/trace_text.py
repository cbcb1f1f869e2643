"""Rewrites the text in a trace's files. docs/trace-format.md describes them."""

from __future__ import annotations

import ctypes
import re
import struct
from functools import lru_cache
from typing import Callable

from machine import ROOT

HEADER_BYTES = 12
BLOCK = struct.Struct("<III")  # The kind, the stored size and a check of both.
MESSAGES_WITH_TEXT = {1: "Records", 4: "Symbols"}  # By the kind of block.
MOST_BLOCK_BYTES = 256 << 20
LENGTH_DELIMITED = 2

Rewrite = Callable[[str, bytes], bytes]  # From a field's name, as "Process.host", and its text.


@lru_cache(maxsize=None)
def schema() -> dict[tuple[str, int], tuple[str, str]]:
    """The type and name of each message's fields, so that no new field of text is overlooked."""
    fields, scopes = {}, [""]
    for name in ("trace", "symbols"):
        text = re.sub(r"//.*", "", (ROOT / f"proto/{name}.proto").read_text(encoding="utf-8"))
        for match in re.finditer(r"(\w+) (\w+) \{|(\w+) (\w+) = (\d+)|\}", text):
            if match[1]:
                scopes.append(match[2] if match[1] == "message" else scopes[-1])
            elif match[3]:
                fields[scopes[-1], int(match[5])] = match[3], match[4]
            else:
                scopes.pop()
    return fields


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def rewrite_message(message: str, data: bytes, rewrite: Rewrite) -> bytes:
    parts, at = [], 0
    while at < len(data):
        start = at
        tag, at = read_varint(data, at)
        if tag & 7 != LENGTH_DELIMITED:
            at = read_varint(data, at)[1] if tag & 7 == 0 else at + {1: 8, 5: 4}[tag & 7]
            parts.append(data[start:at])
            continue
        size, at = read_varint(data, at)
        value, at = data[at : at + size], at + size
        if (message, tag >> 3) not in schema():
            raise ValueError(f"field {tag >> 3} of {message} is newer than this checkout")
        kind, name = schema()[message, tag >> 3]
        if kind in ("bytes", "string"):
            value = rewrite(f"{message}.{name}", value)
        elif kind[0].isupper():
            value = rewrite_message(kind, value, rewrite)
        parts.append(varint(tag) + varint(len(value)) + value)
    return b"".join(parts)


@lru_cache(maxsize=None)
def zstd() -> ctypes.CDLL:
    library = ctypes.CDLL("libzstd.so.1")
    for name in ("getFrameContentSize", "decompress", "compressBound", "compress2", "createCCtx"):
        getattr(library, f"ZSTD_{name}").restype = ctypes.c_size_t
    return library


def decompress(stored: bytes) -> bytes:
    size = zstd().ZSTD_getFrameContentSize(stored, ctypes.c_size_t(len(stored)))
    message = ctypes.create_string_buffer(min(size, MOST_BLOCK_BYTES))
    sizes = ctypes.c_size_t(len(message)), ctypes.c_size_t(len(stored))
    if zstd().ZSTD_decompress(message, sizes[0], stored, sizes[1]) != size or size > len(message):
        raise ValueError("a block is damaged")
    return message.raw


def compress(message: bytes) -> bytes:
    checksum_flag, size = 201, ctypes.c_size_t(len(message))
    stored = ctypes.create_string_buffer(zstd().ZSTD_compressBound(size))
    context = ctypes.c_void_p(zstd().ZSTD_createCCtx())
    zstd().ZSTD_CCtx_setParameter(context, checksum_flag, 1)
    length = zstd().ZSTD_compress2(context, stored, ctypes.c_size_t(len(stored)), message, size)
    zstd().ZSTD_freeCCtx(context)
    return stored.raw[:length]


def rewrite_file(data: bytes, rewrite: Rewrite) -> bytes:
    """For `records`, `events-*` and `symbols-*`. Raises ValueError if the file is not whole."""
    parts, at = [data[:HEADER_BYTES]], HEADER_BYTES
    while at < len(data):
        kind, size, _ = BLOCK.unpack(data[at : at + BLOCK.size].ljust(BLOCK.size, b"\xff"))
        at += BLOCK.size + size
        if at > len(data):
            raise ValueError("a file ends inside a block")
        stored = data[at - size : at]
        if kind in MESSAGES_WITH_TEXT:
            stored = compress(
                rewrite_message(MESSAGES_WITH_TEXT[kind], decompress(stored), rewrite)
            )
        check = ~(kind * 0x9E3779B1 ^ len(stored)) & 0xFFFFFFFF
        parts.append(BLOCK.pack(kind, len(stored), check) + stored)
    return b"".join(parts)
