"""The disk cache holds code that will be executed. Whatever goes wrong with it costs only a compile."""

import concurrent.futures
import gc
import os
import resource
import shutil
import stat
import sys
from pathlib import Path

import llvmlite
import pytest

import warpfold as wf
from tests.processes import in_new_process, prepared
from warpfold.jit import cache, disk, targets
from warpfold.jit.function import Function


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPFOLD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(key="key", target=None):
    """Whether getting a small function's code took a compile."""
    before = wf.cache_info().compiled
    name, code = cache.machine_code(key, target or targets.host(), lambda *place: Function(*place, []).finish())
    assert name.encode() in code
    return wf.cache_info().compiled > before


def test_entries_are_private_and_no_draft_is_left(folder):
    before = os.umask(0)
    try:
        assert compiles()
    finally:
        os.umask(before)
    (entry,) = folder.iterdir()
    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(entry.stat().st_mode)) == (0o700, 0o600)
    assert not compiles()


def flip_a_bit(entry):
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)


def swap_for_another_entry(entry):
    compiles("another")
    (other,) = set(entry.parent.iterdir()) - {entry}
    other.replace(entry)


DAMAGE = {
    "empty": lambda entry: os.truncate(entry, 0),
    "cut-short": lambda entry: os.truncate(entry, 100),
    "terabyte": lambda entry: os.truncate(entry, 1 << 40),
    "flipped-bit": flip_a_bit,
    "another-entry": swap_for_another_entry,
    "writable-by-others": lambda entry: entry.chmod(0o666),
    "pipe": lambda entry: (entry.unlink(), os.mkfifo(entry, 0o600)),
    "link-to-itself": lambda entry: (entry.unlink(), entry.symlink_to(entry)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, damage):
    compiles()
    DAMAGE[damage](*folder.iterdir())
    assert [compiles(), compiles()] == [True, False]


def test_another_user_s_entry_is_not_loaded(folder, monkeypatch):
    compiles()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert compiles()


def test_a_folder_in_an_entry_s_place_leaves_no_file_open(folder):
    compiles()
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    before = len(os.listdir("/dev/fd"))
    assert compiles() and compiles()
    assert len(os.listdir("/dev/fd")) <= before
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize("place", ["/dev/null/cache", "~no-such-user-of-warpfold/cache"], ids=["unwritable", "no-home"])
def test_a_cache_that_cannot_be_made(monkeypatch, place):
    monkeypatch.setenv("WARPFOLD_CACHE_DIR", place)
    assert compiles() and compiles()


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError  # Permissions themselves do not stop root.

    compiles()
    monkeypatch.setattr(disk.tempfile, "mkstemp", refuse)
    assert [compiles(), compiles("new"), compiles("new")] == [False, True, True]


def test_the_oldest_entries_go_when_it_is_too_large(folder, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 3500)
    for age, name in enumerate("abcde", 1):
        disk.write(name, bytes(1000))
        os.utime(folder / f"{name}.kernel", (0, 1000 - age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    disk.write("0", bytes(1000))  # One name in sixteen starts like this.
    assert sorted(path.stem for path in folder.iterdir()) == ["0", "a", "b", "notes"]


def test_a_reader_sees_only_whole_entries(folder):
    versions = [bytes([k]) * 200_000 for k in range(4)]

    def write_and_read(code):
        disk.write("entry", code)
        return disk.read("entry")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, versions * 25)) <= set(versions)


def test_the_key_holds_the_target_and_llvm(folder, monkeypatch):
    assert [compiles(target=targets.cuda(each)) for each in (80, 90, 80)] == [True, True, False]
    before = disk._fingerprint.__wrapped__()
    monkeypatch.setattr(llvmlite.binding, "llvm_version_info", (99, 0, 0))
    assert disk._fingerprint.__wrapped__() != before


def print_cache_info(file_limit=None):
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    prepared("roll")()
    print(*wf.cache_info())


def test_processes_share_entries_until_the_source_changes(folder, tmp_path):
    copy = shutil.copytree(Path(wf.__file__).parent, tmp_path / "site" / "warpfold")
    path = os.pathsep.join([str(copy.parent), *sys.path])
    with concurrent.futures.ThreadPoolExecutor(2) as pool:  # Both start cold, and write the same entries.
        assert ["1", "0"] in list(pool.map(lambda _: in_new_process(print_cache_info, PYTHONPATH=path), range(2)))
    assert in_new_process(print_cache_info, PYTHONPATH=path) == ["0", "1"]
    with (copy / "kernels" / "memory.py").open("a") as file:
        file.write("# changed\n")
    assert in_new_process(print_cache_info, PYTHONPATH=path) == ["1", "0"]


def test_code_is_not_shared_where_the_source_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "__file__", str(tmp_path / "app.zip" / "warpfold" / "jit" / "disk.py"))
    assert disk._fingerprint.__wrapped__() != disk._fingerprint.__wrapped__()


def test_a_full_disk_leaves_no_part_of_an_entry(folder):
    assert in_new_process(print_cache_info, 100, PYTHONDONTWRITEBYTECODE="1") == ["1", "0"]
    assert not list(folder.iterdir())


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_compile_pauses_the_garbage_collector_and_restores_it(folder, is_enabled):
    def fail(module, name):
        raise RuntimeError(f"collecting: {gc.isenabled()}")

    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(RuntimeError, match="collecting: False"):
            cache.machine_code("key", targets.host(), fail)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
