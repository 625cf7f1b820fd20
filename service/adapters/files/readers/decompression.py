"""Opens a compressed stream by its signature."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from compression import zstd
from io import BufferedIOBase, BufferedReader

DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)

_OPENERS_BY_SIGNATURE: dict[bytes, Callable[[BufferedReader], BufferedIOBase]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.ZstdFile,  # The second is a skippable frame.
    rb"BZh[1-9](?:1AY&SY|\x17rE8P)": bz2.BZ2File,
    rb"\xfd7zXZ": lzma.LZMAFile,
}


def open_decompressed(file: BufferedReader) -> BufferedIOBase:
    """Return a stream of the decompressed content of `file`, or `file` itself if it is not compressed."""
    for signature, open_stream in _OPENERS_BY_SIGNATURE.items():
        if re.match(signature, file.peek(10)):
            return open_stream(file)
    return file
