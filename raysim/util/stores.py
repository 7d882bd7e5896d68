"""Files at an address such as s3://bucket/folder, on any file system that pyarrow has."""

import contextlib
import glob
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from raysim.util.errors import InputError

_WHOLE_WRITES = ("s3", "gcs", "abfs")  # On these an object appears whole or not at all.
_HINT = "Check the address, the network and your credentials."


def is_url(path: Any) -> bool:
    scheme, mark, _ = path.partition("://") if isinstance(path, str) else ("", "", "")
    return bool(mark) and len(scheme) > 1 and scheme.isalnum()


def check_url(url: str) -> str:
    if ":" in url.partition("://")[2].partition("/")[0].rpartition("@")[0]:
        raise InputError(
            "An address with a password in it would be printed and saved. Put the credentials in "
            "environment variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if "?" in url and "=" not in url.partition("?")[2]:
        raise InputError(f"{url}: in an address, ? begins the options. For a pattern, use *.")
    return url


def is_mangled_url(path: Any) -> bool:
    """Whether it is an address that lost a slash, as by a slip or by `pathlib`."""
    is_path = isinstance(path, str | os.PathLike) and not is_url(path)
    return is_path and bool(re.match(r"(s3|gs|gcs|abfss?|hdfs|viewfs|file):[/\\]", str(path)))


def cache_for(kind: str, url: str) -> Path:
    """The folder on this machine that stands for an address."""
    import pooch

    digest = hashlib.sha256(_as_uri(url).encode()).hexdigest()[:12]
    return Path(pooch.os_cache("raysim"), kind, digest)


def last_name(url: str) -> str:
    name = url.partition("?")[0].rstrip("/").rpartition("/")[2]
    return name if name.strip(".") else "results"


@dataclass(frozen=True)
class Store:
    """A file or a folder. Its methods take names within it, and raise `OSError`."""

    system: Any
    root: str

    @staticmethod
    def at(url: str) -> "Store":
        import pyarrow.fs

        check_url(url)
        try:
            system, root = pyarrow.fs.FileSystem.from_uri(_as_uri(url))
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"{url}: is not an address that pyarrow can open: {error}") from None
        return Store(system, root.rstrip("/"))

    def files(self) -> dict[str, Any]:
        """pyarrow's record of each file, by name. A lone file has the name ""."""
        import pyarrow.fs

        if (own := self.system.get_file_info(self.root)).is_file:
            return {"": own}
        every = pyarrow.fs.FileSelector(self.root, allow_not_found=True, recursive=True)
        files = (each for each in self.system.get_file_info(every) if each.is_file)
        named = {each.path.removeprefix(f"{self.root}/"): each for each in files}
        # An object may have any name, and none may lead out of the folder that it is copied to.
        return {
            name: each
            for name, each in named.items()
            if not {"", ".."} & set(name.split("/")) and "\\" not in name
        }

    def read(self, name: str) -> bytes | None:
        with (
            contextlib.suppress(FileNotFoundError),
            self.system.open_input_file(self._path(name)) as file,
        ):
            return bytes(file.read())
        return None

    def download(self, name: str, file: Path) -> None:
        import pyarrow.fs

        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            pyarrow.fs.copy_files(self._path(name), str(partial), source_filesystem=self.system)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)

    def upload(self, file: Path, name: str) -> None:
        import pyarrow.fs

        path = self._path(name)
        if self.system.type_name in _WHOLE_WRITES:
            pyarrow.fs.copy_files(str(file), path, destination_filesystem=self.system)
            return
        self.system.create_dir(path.rpartition("/")[0])
        pyarrow.fs.copy_files(str(file), self._path(".partial"), destination_filesystem=self.system)
        self.system.move(self._path(".partial"), path)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.system.delete_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}" if name else self.root


@contextlib.contextmanager
def reading(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{url}: cannot be read: {error}. {_HINT}") from error


def local_copy(path: str) -> str:
    """A path on this machine as it is; and for an address, an up-to-date copy of its files."""
    if not is_url(path):
        return path
    place, mark, query = path.partition("?")
    fixed, pattern = place.rstrip("/"), ""
    if "*" in place:
        fixed = place.partition("*")[0].rpartition("/")[0]
        pattern = place.removeprefix(f"{fixed}/")
    copy = cache_for("inputs", path) / last_name(fixed)
    with reading(path):
        store = Store.at(f"{fixed}{mark}{query}")
        matches = (pattern or "*").replace("**/", "*")
        found = {name: each for name, each in store.files().items() if fnmatchcase(name, matches)}
        if not found:
            raise InputError(f"{path}: there is no such file.")
        for old in [each for each in copy.rglob("[!.]*") if each.is_file()]:
            if old.relative_to(copy).as_posix() not in found:
                old.unlink()
        for name, record in found.items():
            file, time = copy / name, record.mtime_ns or 0
            had = file.stat() if file.is_file() else None
            if not (had and time and (had.st_size, had.st_mtime_ns) == (record.size, time)):
                store.download(name, file)
                os.utime(file, ns=(time, time))
    return f"{glob.escape(str(copy))}/{pattern}" if pattern else str(copy)


def _as_uri(url: str) -> str:
    """pyarrow wants a name's spaces escaped, and does not always heed AWS_ENDPOINT_URL."""
    place, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if place.startswith("s3://") and endpoint and "endpoint_override" not in options:
        server = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
        options = {"endpoint_override": server.netloc, "scheme": server.scheme} | options
    return quote(place.rstrip("/"), safe=":/@%") + (f"?{urlencode(options)}" if options else "")
