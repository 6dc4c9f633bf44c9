"""The subset of Universal Binary JSON that XGBoost writes, with typed arrays as NumPy views.

A general decoder would create a Python number for every field of every node, as JSON does.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

_DTYPES_BY_MARKER: dict[int, np.dtype] = {
    ord("i"): np.dtype("i1"),
    ord("U"): np.dtype("u1"),
    ord("I"): np.dtype(">i2"),
    ord("u"): np.dtype(">u2"),
    ord("l"): np.dtype(">i4"),
    ord("m"): np.dtype(">u4"),
    ord("L"): np.dtype(">i8"),
    ord("M"): np.dtype(">u8"),
    ord("d"): np.dtype(">f4"),
    ord("D"): np.dtype(">f8"),
}
_MARKERS_BY_DTYPE = {dtype: bytes([marker]) for marker, dtype in _DTYPES_BY_MARKER.items()}
_CONSTANTS_BY_MARKER = {ord("T"): True, ord("F"): False, ord("Z"): None}
_OBJECT_START = ord("{")
_OBJECT_END = ord("}")
_ARRAY_START = ord("[")
_ELEMENT_TYPE = ord("$")
_STRING = ord("S")
# XGBoost writes every length as "L" and eight bytes, so the headers have fixed sizes:
#   key: L<length>    string: SL<length>    array: [#L<length>    typed array: [$<type>#L<length>
_LENGTH = struct.Struct(">q")
_unpack_length = _LENGTH.unpack_from


class Encoded(bytes):
    """A value that is already encoded."""


class ArrayLocations(NamedTuple):
    """The location of one typed array in each of several encoded objects."""

    offsets: list[int]  # In bytes, of the first element.
    lengths: list[int]  # In elements.
    dtype: np.dtype


def decode(data: bytes, offset: int = 0) -> tuple[Any, int]:
    """Return the value that starts at `offset`, and the offset after it."""
    marker = data[offset]
    if marker == _OBJECT_START:
        fields = {}
        offset += 1
        while data[offset] != _OBJECT_END:
            key_end = offset + 9 + _unpack_length(data, offset + 1)[0]
            key = data[offset + 9 : key_end].decode()
            fields[key], offset = decode(data, key_end)
        return fields, offset + 1
    if marker == _ARRAY_START and data[offset + 1] == _ELEMENT_TYPE:
        dtype = _DTYPES_BY_MARKER[data[offset + 2]]
        values = np.frombuffer(data, dtype, _unpack_length(data, offset + 5)[0], offset + 13)
        return values, offset + 13 + values.nbytes
    if marker == _ARRAY_START:
        items = []
        item_count = _unpack_length(data, offset + 3)[0]
        offset += 11
        for _ in range(item_count):
            item, offset = decode(data, offset)
            items.append(item)
        return items, offset
    if marker == _STRING:
        end = offset + 10 + _unpack_length(data, offset + 2)[0]
        return data[offset + 10 : end].decode(), end
    if marker in _CONSTANTS_BY_MARKER:
        return _CONSTANTS_BY_MARKER[marker], offset + 1
    number = np.frombuffer(data, _DTYPES_BY_MARKER[marker], 1, offset + 1).item()
    return number, find_number_end(data, offset)


def has_arrays(encoded_objects: list[bytes], name: str) -> bool:
    """Return whether objects of one layout have the typed array `name`. True for no objects."""
    return not encoded_objects or _encode_array_prefix(name) in encoded_objects[0]


def locate_arrays(encoded_objects: list[bytes], name: str) -> ArrayLocations:
    """Find the typed array `name` in each object, without decoding the objects."""
    prefix = _encode_array_prefix(name)
    type_offsets = [encoded.find(prefix) + len(prefix) for encoded in encoded_objects]
    if len(prefix) - 1 in type_offsets:  # `find` returned -1.
        raise KeyError(name)
    lengths = [
        _unpack_length(encoded, offset + 3)[0]
        for encoded, offset in zip(encoded_objects, type_offsets, strict=True)
    ]
    if not encoded_objects:
        return ArrayLocations([], [], np.dtype(np.int32))
    dtype = _DTYPES_BY_MARKER[encoded_objects[0][type_offsets[0]]]
    return ArrayLocations([offset + 11 for offset in type_offsets], lengths, dtype)


def _encode_array_prefix(name: str) -> bytes:
    return f"{name}[$".encode()


def find_number_end(data: bytes, offset: int) -> int:
    """Return the offset after the number whose type marker is at `offset`."""
    return offset + 1 + _DTYPES_BY_MARKER[data[offset]].itemsize


def encode_key(name: str) -> bytes:
    text = name.encode()
    return b"L" + _LENGTH.pack(len(text)) + text


def encode(value: object) -> bytes:
    if isinstance(value, Encoded):
        return value
    if type(value) is int:
        return b"L" + _LENGTH.pack(value)
    if isinstance(value, np.ndarray):
        marker = _MARKERS_BY_DTYPE[value.dtype]
        return b"[$%b#L%b%b" % (marker, _LENGTH.pack(len(value)), value.tobytes())
    if isinstance(value, str):
        return b"S" + encode_key(value)
    if isinstance(value, dict):
        fields = [encode_key(name) + encode(field) for name, field in value.items()]
        return b"{%b}" % b"".join(fields)
    if isinstance(value, list):
        return b"[#L" + _LENGTH.pack(len(value)) + b"".join(map(encode, value))
    if value is None or isinstance(value, bool):
        return {True: b"T", False: b"F", None: b"Z"}[value]
    return b"d" + struct.pack(">f", value)
