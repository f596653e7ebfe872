"""The content of some files, recorded now to be compared much later."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from .._files.content import DIRECTORY, MISSING, SPECIAL, is_hash
from .._files.paths import expand, working_directory
from .._files.version import FileVersion, Signature, file_cache_version, is_folder
from .._files.walk import Tree, compile_tree, walk
from .disk import directory_error
from .sources import Source, parse, pick_all, source_below

FORMAT = 1


class Stamp:
    """A record of some files' content, to be compared later or in another process.

    Make one with ``Stamp.take("hook.sh")``, keep it with `to_json` and `from_json`, and ask it
    `changed`. It holds a digest of each file, so guard the stamp of a secret as you do the secret.
    """

    __slots__ = ("_files", "_sources")

    _sources: tuple[str | Tree, ...]
    _files: dict[str, FileVersion]

    def __init__(self) -> None:
        raise TypeError("make a Stamp with Stamp.take(...) or Stamp.from_json(...)")

    @classmethod
    def take(cls, *sources: Source) -> Self:
        """Hash *sources* as they are now. A callable is called once, with no arguments."""
        given = pick_all(parse(sources))
        picked = [
            expand(odd) if (odd := getattr(each, "local_path", "")) else each for each in given
        ]
        local = [source for source in picked if isinstance(source, str | Tree)]
        if len(local) < len(picked):
            raise TypeError("a Stamp takes only files on a local disk, and not a remote UPath")
        fixed = tuple(source_below(working_directory(), source) for source in local)
        for source in fixed:
            if isinstance(source, str) and is_folder(source):
                raise directory_error(source)
        return cls._make(fixed, _versions(fixed))

    def changed(self) -> list[Path]:
        """Return the paths added, removed or altered in content since `take`, sorted."""
        then, now = self._files, _versions(self._sources)
        paths = then.keys() | now.keys()
        return sorted(Path(path) for path in paths if _differ(then.get(path), now.get(path)))

    def to_json(self) -> str:
        """Return ASCII text that `from_json` reads, in this and every later release."""
        sources = [s._asdict() if isinstance(s, Tree) else {"path": s} for s in self._sources]
        files = {path: version._asdict() for path, version in self._files.items()}
        return json.dumps({"format": FORMAT, "sources": sources, "files": files})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. Raise `ValueError` if it is damaged or too new."""
        # The parser's own errors are dropped, because they carry the text and its digests.
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except RecursionError:
            raise _damaged("it is nested too deeply") from None
        except ValueError:
            raise _damaged("it is not valid JSON") from None
        match data:
            case {"format": number} if type(number) is int and number > FORMAT:
                raise ValueError(
                    f"the stamp is in a newer format than this release reads (format {FORMAT}): "
                    "upgrade cached-by-file"
                )
            case {"format": number, "sources": list(sources), "files": dict(files)} if (
                type(number) is int and number == FORMAT
            ):
                versions = {_read_path(path): _read_version(item) for path, item in files.items()}
                return cls._make(tuple(map(_read_source, sources)), versions)
        raise _damaged("it needs a format number, a list of sources and a table of files")

    @classmethod
    def _make(cls, sources: tuple[str | Tree, ...], files: dict[str, FileVersion]) -> Self:
        stamp = object.__new__(cls)
        stamp._sources, stamp._files = sources, files
        return stamp

    def _identity(self) -> object:
        content = (
            (path, version.digest if is_hash(version.digest) else version)
            for path, version in self._files.items()
        )
        return frozenset(self._sources), frozenset(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Stamp) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<Stamp of {len(self._files)} file{'' if len(self._files) == 1 else 's'}>"


def _versions(sources: Iterable[str | Tree]) -> dict[str, FileVersion]:
    # Through Path, so that two spellings of a name are one file.
    paths = {
        str(Path(path))
        for source in sources
        for path in (walk(source)[0] if isinstance(source, Tree) else [source])
    }
    versions = {path: file_cache_version(path, always_digest=True) for path in sorted(paths)}
    return {path: version for path, version in versions.items() if version.digest not in MISSING}


def _differ(then: FileVersion | None, now: FileVersion | None) -> bool:
    if then is None or now is None:
        return True
    if is_hash(then.digest) and is_hash(now.digest):
        return then.digest != now.digest
    if "" in (then.digest, now.digest):  # Frozen: the signature is all there is to go by.
        return then.signature != now.signature
    return then != now


def _damaged(reason: str) -> ValueError:
    return ValueError(f"the stamp is damaged: {reason}")


def _read_path(path: Any) -> str:
    try:
        os.fsencode(expand(path))
    except (TypeError, ValueError):
        raise _damaged("a path is not a file name") from None
    return str(path)


def _read_source(item: Any) -> str | Tree:
    match item:
        case {"path": path}:
            return _read_path(path)
        case {"root": root, "pattern": str(pattern), "exclude": list(exclude)} if all(
            isinstance(text, str) for text in exclude
        ):
            tree = Tree(_read_path(root), pattern, tuple(exclude))
            try:
                compile_tree(tree)
            except ValueError:
                raise _damaged("a pattern is not valid") from None
            return tree
    raise _damaged("a source is neither a path nor a glob")


def _read_version(item: Any) -> FileVersion:
    match item:
        case {"signature": None, "digest": str(digest)} if _is_digest(digest):
            return FileVersion(None, digest)
        case {"signature": [int(), int(), int(), int()] as fields, "digest": str(digest)} if (
            _is_digest(digest)
        ):
            return FileVersion(Signature(*fields), digest)
    raise _damaged("a file lacks a valid signature or digest")


def _is_digest(text: str) -> bool:
    if is_hash(text):
        return set(text) <= set("0123456789abcdef")
    return text in ("", DIRECTORY, SPECIAL) or (text.isidentifier() and text.endswith("Error"))
