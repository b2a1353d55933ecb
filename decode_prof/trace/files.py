"""Opens a trace file, gzipped or not, and tells its format from its content."""

import gzip
import mmap
import re
import tempfile
import zlib
from typing import IO, Literal

from decode_prof.trace.columns import DamagedError

MAX_BYTES = 8 << 30  # unpacked; four times what protobuf lets an xplane be
Format = Literal["xplane", "json"]

_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 4096
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode()
# What people take for a trace, by how it starts.
_LOOKALIKES = {
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "it is a Riegeli stream, which no maintained Python library reads. Trace "
    "fewer steps, so that JAX writes an .xplane.pb, or open this one in TensorBoard",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the trace itself with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|head|\?xml)": "it is an HTML page. Download the raw file, not the page that shows it",
    rb"PK\x03\x04|(?s:.{257})ustar": "it is a zip or tar archive. Unpack it and name the folder",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh": "it is compressed with zstd, xz or bzip2. Unpack it first; only gzip is read",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text. Copy the original again, without an editor or a shell redirection",
    rb"NVIDIA Tegra Profiler|SQLite format 3": "it is an Nsight Systems report or a database, which we do not read",
    rb"\x1f\xef\xbf\xbd": "it is a gzip file that was damaged by a conversion to text. Copy it again in binary mode",
}
_MANGLED = "it was damaged by a conversion to text, which replaced some of its bytes. Copy it again in binary mode"


class UnreadableError(Exception):
    """The file is not a trace that we read. The caller adds its name."""


def load(file: IO[bytes], on_disk: bool) -> tuple[Format, mmap.mmap]:
    """Maps the content into memory. What is packed or remote goes through a temporary file."""
    packed = file.read(2) == _GZIP
    file.seek(0)
    try:
        stream = gzip.GzipFile(fileobj=file) if packed else file
        head = stream.read(_HEAD_BYTES)
        kind = _format(head)
        if on_disk and not packed:
            return kind, _mapped(file, file.seek(0, 2))
        with tempfile.TemporaryFile() as copy:
            size = copy.write(head)
            while size <= MAX_BYTES and (block := stream.read(1 << 22)):
                size += copy.write(block)
            copy.flush()
            return kind, _mapped(copy, size)
    except EOFError as error:
        raise DamagedError("it is cut short") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DamagedError(f"gzip says: {error}") from error


def _mapped(file: IO[bytes], size: int) -> mmap.mmap:
    if size > MAX_BYTES:
        raise UnreadableError(f"it holds more than {MAX_BYTES >> 30} GiB. Trace fewer steps")
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def looks_like_trace(head: bytes) -> bool:
    """For a file whose name does not say."""
    if head.startswith(_GZIP):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
        except zlib.error:
            return False
    return _is_xplane(head) or bool(re.search(rb'^[\s\xef\xbb\xbf]*\{(?s:.*)"(traceEvents|deviceProperties)"', head))


def _is_xplane(head: bytes) -> bool:
    """A plane with its length, then maybe its id, then its name."""
    number = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
    return bool(re.match(rb"\n%b(\x08%b)?\x12[\x01-\x7f][ -~]" % (number, number), head))


def _format(head: bytes) -> Format:
    if not head:
        raise UnreadableError("it is empty. JAX leaves an empty file when a trace passes 2 GiB: trace fewer steps")
    if head.startswith(b"\n" + _REPLACEMENT):
        raise UnreadableError(_MANGLED)
    if _is_xplane(head):
        return "xplane"
    if re.match(rb"(\xef\xbb\xbf)?\s*[\[{]", head):
        return "json"
    for pattern, explanation in _LOOKALIKES.items():
        if re.match(pattern, head):
            raise UnreadableError(explanation)
    raise UnreadableError("it is not an xplane, a JAX .trace.json or a PyTorch trace, or its first bytes are damaged")
