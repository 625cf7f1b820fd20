"""Binary encoding of state: a header with the format version and a checksum, then MessagePack.

Only numeric arrays, scalars, lists and dicts are supported, so decoding executes no stored code.
"""

import struct
import zlib
from typing import Any

import msgspec
import numpy as np

from .migrations import migrate_document
from .schema import FORMAT_VERSION, StateError, check_version

_MAGIC = b"DRUMLIN\0"
_HEADER = struct.Struct("<8sII")  # Magic, format version, CRC-32 of the body.
_ARRAY_EXTENSION_CODE = 1
_NUMERIC_DTYPE_KINDS = "biuf"


def dumps(state: Any) -> bytes:
    """Encode `state` in the current format. Equal states give equal bytes."""
    body = _encoder.encode(state)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)) + body


def loads(data: bytes, struct_type: type[msgspec.Struct] | None = None) -> Any:
    """Decode `data` and migrate it to the current format. Tuples are decoded as lists.

    Decoding into a `struct_type` is faster, since it skips the keys that the struct does not declare.
    """
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise StateError("it is not a Drumlin state")
    _, version, checksum = _HEADER.unpack_from(data)
    check_version(version)
    body = memoryview(data)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise StateError("it is corrupt (the checksum does not match)")
    try:
        if struct_type and version == FORMAT_VERSION:
            return msgspec.msgpack.decode(body, type=struct_type, ext_hook=_decode_array)
        document = _decoder.decode(body)
    except (ValueError, TypeError) as error:
        raise StateError(f"it is corrupt ({error})") from None
    document = migrate_document(document, version)
    return msgspec.convert(document, struct_type) if struct_type else document


def is_current_format(data: bytes) -> bool:
    return data.startswith(_MAGIC + struct.pack("<I", FORMAT_VERSION))


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_DTYPE_KINDS:
        payload = msgspec.msgpack.encode((value.dtype.str, value.shape, value.ravel().view(np.uint8).data))
        return msgspec.msgpack.Ext(_ARRAY_EXTENSION_CODE, payload)
    raise TypeError(f"a state cannot hold {type(value).__name__}")


def _decode_array(code: int, payload: memoryview) -> Any:
    dtype, shape, buffer = _array_decoder.decode(payload)
    if code != _ARRAY_EXTENSION_CODE or np.dtype(dtype).kind not in _NUMERIC_DTYPE_KINDS:
        raise ValueError(f"unsupported extension code {code} with dtype {dtype!r}")
    return np.frombuffer(buffer, dtype).reshape(shape).copy()


_encoder = msgspec.msgpack.Encoder(enc_hook=_encode_numpy)
_decoder = msgspec.msgpack.Decoder(ext_hook=_decode_array)
_array_decoder = msgspec.msgpack.Decoder(tuple[str, list[int], memoryview])
