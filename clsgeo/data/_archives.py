"""zip and tar archives, local or by URL.

Members are unpacked into the cache as numbered files. Their names are only ever data, never a path to write to.
"""

import contextlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from filelock import FileLock

from .._base import InputError, Store, cache_part, composed_unicode, digest
from ._folders import from_files, is_litter
from ._source import Source

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 200 * 10**9
MAX_MEMBERS = 2_000_000


def _zip_name(member: zipfile.ZipInfo) -> str:
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 names without saying so
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _check_size(archive: Path, members: int, size: int) -> None:
    if members > MAX_MEMBERS or size > MAX_BYTES:
        raise InputError(
            f"{archive} unpacks to over {MAX_BYTES // 10**9} GB or {MAX_MEMBERS:,} files. "
            "Unpack the part that you need, and give the folder."
        )


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """The regular files; links and devices are passed over."""
    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
            _check_size(archive, len(entries), sum(entry.file_size for entry in entries))
            yield from ((_zip_name(entry), zipped.open(entry)) for entry in entries)
        return
    with tarfile.open(archive, errors="backslashreplace") as tar:
        size = 0
        for count, member in enumerate(tar, 1):
            _check_size(archive, count, size := size + member.size)
            if member.isfile() and (stream := tar.extractfile(member)):
                yield member.name, stream


def _unpack(archive: Path, folder: Path) -> dict[str, tuple[str, int]]:
    index = {}
    for number, (name, stream) in enumerate(_members(archive)):
        parts = [part for part in composed_unicode(name).replace("\\", "/").split("/") if part not in ("", ".")]
        if ".." in parts:
            raise InputError(f"{archive} holds {name!r}, which points outside the archive. Pack it again without it.")
        if not any(map(is_litter, parts)):
            with stream, (folder / str(number)).open("wb") as file:
                shutil.copyfileobj(stream, file)
                index["/".join(parts)] = (str(number), file.tell())
    return index


def from_archive(archive: Path) -> Source:
    stat = archive.stat()
    key = digest(archive.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    folder, indexes = cache_part("data") / "archives" / key[:32], Store("data", "indexes")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        index, sizes = indexes.read_json(key), {path.name: path.stat().st_size for path in folder.iterdir()}
        if index is None or any(sizes.get(file) != size for file, size in index.values()):
            try:
                index = _unpack(archive, folder)
            except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError) as error:
                raise InputError(
                    f"Cannot unpack {archive} ({error}). Unpack it yourself, and give the folder."
                ) from error
            indexes.write_json(key, index)
    return from_files({name: folder / file for name, (file, _) in sorted(index.items())}, unwrap=True)


def download(url: str, sha256: str) -> Path:
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")
    folder = cache_part("data") / "downloads"
    fetcher = pooch.create(folder, "", registry={sha256: sha256}, urls={sha256: url}, retry_if_failed=2)
    try:
        return Path(fetcher.fetch(sha256))
    except requests.RequestException as error:
        raise InputError(
            f"Cannot download {url} ({type(error).__name__}). Try again, or set the manifest's source to a local copy."
        ) from error
    except ValueError as error:
        raise InputError(f"{url} does not have the checksum {sha256}. Check the manifest's url and sha256.") from error
