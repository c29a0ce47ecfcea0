"""The disk cache of machine code. Whatever goes wrong with it costs only a compile."""

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

MAX_BYTES = 128 << 20
_SUFFIX = ".kernel"
_FAILURES = OSError, RuntimeError  # the second for a user with no home folder


def entry_name(description: str) -> str:
    """The name of the code that this release, on this LLVM, generates for `description`."""
    return hashlib.sha256(_fingerprint() + description.encode()).hexdigest()[:32]


def read(name: str) -> bytes | None:
    try:
        # Non-blocking, so that a pipe in the entry's place cannot hang the caller.
        with open(_folder() / (name + _SUFFIX), "rb", opener=lambda path, _: os.open(path, os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.getuid() or status.st_mode & 0o022:
                return None  # someone else could have written this, and it is about to be executed
            content = file.read(min(status.st_size, MAX_BYTES))
    except _FAILURES:
        return None
    return content[32:] if content and content[:32] == _checksum(name, content[32:]) else None


def write(name: str, code: bytes) -> None:
    with contextlib.suppress(*_FAILURES):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(_SUFFIX, dir=folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(name, code) + code)
            os.replace(draft, folder / (name + _SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
        if name.startswith("0"):  # listing the folder is too slow for every write
            prune()


def prune() -> None:
    """Delete the oldest entries that exceed the bound."""
    with os.scandir(_folder()) as folder:
        entries = [(entry.stat(), entry.path) for entry in folder if entry.name.endswith(_SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            Path(path).unlink(missing_ok=True)


def _folder() -> Path:
    return Path(os.environ.get("WARPFOLD_CACHE_DIR") or platformdirs.user_cache_dir("warpfold")).expanduser()


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _fingerprint() -> bytes:
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvmlite.binding.llvm_version_info}".encode())
    folders = os.walk(Path(__file__).parents[1])  # `pathlib` would take a third of a first call from this cache
    sources = sorted(
        [os.path.join(folder, name) for folder, _, names in folders for name in names if name.endswith(".py")]
    )
    for path in sources:
        with (
            contextlib.suppress(FileNotFoundError),
            open(path, "rb", buffering=0) as file,
        ):  # an editor's lock is a dead link
            digest.update(file.read())
    # In a zipped or frozen application nothing tells releases apart, so no other process's code is trusted.
    return digest.digest() if sources else os.urandom(32)
