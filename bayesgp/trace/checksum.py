"""A checksum of a whole netCDF file, in a line of text after its end.

HDF5's own checksums leave out text, scalars and much of a file's structure, where damage can crash
the library. This one is verified before any of that is read. HDF5 ignores whatever follows its
data, and cuts it off when it changes a file, so an edit by another program is not taken for damage.
"""

import hashlib
import os
from typing import BinaryIO

_LABEL = b"\nbayesgp sha256 "
_LINE_BYTES = len(_LABEL) + 2 * hashlib.sha256().digest_size
_BLOCK_BYTES = 2**20


def checksum_line(contents: bytes) -> bytes:
    """What to write after these contents."""
    return _LABEL + hashlib.sha256(contents).hexdigest().encode()


def fails_checksum(file: BinaryIO) -> bool:
    """Whether the file has a checksum and does not match it, or the checksum's label is damaged."""
    size = file.seek(max(file.seek(0, os.SEEK_END) - _LINE_BYTES, 0))
    line = file.read()
    file.seek(0)
    digest = hashlib.sha256()
    for start in range(0, size, _BLOCK_BYTES):
        digest.update(file.read(min(_BLOCK_BYTES, size - start)))
    # A whole file has both the label and the right digest. A file with no checksum has neither.
    return line.startswith(_LABEL) != line.endswith(digest.hexdigest().encode())
