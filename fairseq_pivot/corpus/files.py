"""The files that the name of a corpus stands for, on disk or inside a zip archive."""

import codecs
import contextlib
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import webencodings

from fairseq_pivot.corpus.labels import MissingLanguage, find, find_all, listed
from fairseq_pivot.errors import UserError
from fairseq_pivot.text import lines

TABLE_SUFFIXES = (".tsv", ".tab", ".txt", ".csv", ".xlsx", ".parquet")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TMX_SUFFIXES = (".tmx", ".xml")
# zipfile raises RuntimeError for a password, and for a method of compression that it lacks.
_UNREADABLE_ARCHIVE = (*lines.UNREADABLE, zipfile.BadZipFile, RuntimeError)
_NOTES = ("readme", "license", "licence")


@dataclass(frozen=True, kw_only=True)
class CorpusFile:
    path: Path
    member: str | None = None  # its name inside `path`, if that is a zip archive
    legacy_encoding: str | None = None  # what the file is in unless it is Unicode

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def plain_name(self) -> PurePath:
        """The name without the suffix of any compression."""
        if self.member:
            return PurePath(self.member)
        is_compressed = self.path.suffix.lower() in lines.COMPRESSIONS
        return self.path.with_suffix("") if is_compressed else self.path

    @property
    def suffix(self) -> str:
        return self.plain_name.suffix.lower()

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        if self.member is None:
            with lines.opened(self.path) as stream:
                yield stream
        else:
            with opened_archive(self.path, self) as archive, archive.open(self.member) as stream:
                yield stream

    def text_pieces(self) -> Iterator[str]:
        with self.opened() as stream:
            yield from lines.decoded(stream, self, self._encoding())

    def lines(self) -> Iterator[str]:
        with self.opened() as stream:
            yield from itertools.chain.from_iterable(lines.blocks(stream, self, self._encoding()))

    def _encoding(self) -> Any:
        """One `--encoding` serves a whole command, and must not garble the files in UTF-8."""
        if self.legacy_encoding is None or self._is_unicode():
            return webencodings.UTF8
        codec = codecs.lookup(self.legacy_encoding)
        # As browsers do, webencodings takes Latin-1 to mean Windows-1252, which files really are.
        return webencodings.lookup(codec.name) or webencodings.Encoding(codec.name, codec)

    def _is_unicode(self) -> bool:
        """Plain ASCII does not count, since UTF-16 and ISO 2022 can look like it."""
        with self.opened() as stream:
            try:
                return sum(not text.isascii() for text in lines.decoded(stream, self)) > 0
            except lines.UndecodableText:
                return False


@contextlib.contextmanager
def opened_archive(source: Any, name: object) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source) as archive:
            expanded_bytes = sum(member.file_size for member in archive.infolist())
            stored_bytes = sum(member.compress_size for member in archive.infolist())
            if expanded_bytes > max(lines.HARMLESS_BYTES, lines.MAX_EXPANSION * stored_bytes):
                raise lines.expands_too_much(name)
            yield archive
    except _UNREADABLE_ARCHIVE as error:
        raise UserError(f"cannot read {name}: {error}") from error


def split_columns(name: str) -> tuple[str, list[str] | None]:
    """`corpus.tsv#en,de` is a file and the languages of its columns."""
    file_name, mark, columns = name.rpartition("#")
    if mark and "," in columns and "/" not in columns and not Path(name).is_file():
        return file_name, columns.split(",")
    return name, None


def locate(name: str, languages: Sequence[str], legacy_encoding: str | None) -> list[CorpusFile]:
    """One file for each language, or else the one file that has them all."""
    path = Path(name)
    for archive in (path, *path.parents):
        if archive.suffix.lower() == ".zip" and archive.is_file():
            return _in_archive(archive, path, languages, legacy_encoding)

    prefix = Path(name.rstrip("."))
    neighbours = sorted(prefix.parent.iterdir()) if prefix.parent.is_dir() else []
    files = [
        CorpusFile(path=neighbour, legacy_encoding=legacy_encoding)
        for neighbour in neighbours
        if neighbour.name.startswith(f"{prefix.name}.") and neighbour.is_file()
    ]
    sides = _by_prefix(files).get(prefix, {})
    if parallel := _sides_for(languages, sides):
        return parallel
    if path.is_file():
        return [CorpusFile(path=path, legacy_encoding=legacy_encoding)]
    missing = languages[find(tuple(languages), tuple(sides)).index(None)]
    others = f"; the files with that prefix end in {listed(list(sides))}" if sides else ""
    raise MissingLanguage(f"neither {name} nor {name}.{missing} is a file{others}")


def _by_prefix(files: Sequence[CorpusFile]) -> dict[PurePath, dict[str, CorpusFile]]:
    """`train.de.gz` goes under `train` and then `de`, unless `train.de` came first."""
    groups: dict[PurePath, dict[str, CorpusFile]] = defaultdict(dict)
    for file in files:
        groups[file.plain_name.with_suffix("")].setdefault(file.plain_name.suffix[1:], file)
    return groups


def _sides_for(languages: Sequence[str], sides: Mapping[str, CorpusFile]) -> list[CorpusFile]:
    files = list(sides.values())
    return [files[index] for index in find_all(languages, list(sides)) or []]


def _in_archive(
    archive_path: Path, path: Path, languages: Sequence[str], legacy_encoding: str | None
) -> list[CorpusFile]:
    """The archive's only corpus, or the one that `path` goes on to name inside it."""
    with opened_archive(archive_path, archive_path) as archive:
        files = [
            CorpusFile(path=archive_path, member=member.filename, legacy_encoding=legacy_encoding)
            for member in archive.infolist()
            if not member.is_dir() and not _is_hidden_or_note(PurePath(member.filename))
        ]
    corpora = {
        prefix: parallel
        for prefix, sides in _by_prefix(files).items()
        if (parallel := _sides_for(languages, sides))
    }
    if path != archive_path:
        inner = path.relative_to(archive_path)
        chosen = corpora.get(inner) or [file for file in files if file.plain_name == inner]
        corpora = {inner: chosen} if chosen else {}
    elif not corpora:
        # OPUS puts an .xml file of sentence numbers beside the text.
        readable = (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".tmx")
        corpora = {file.plain_name: [file] for file in files if file.suffix in readable}
    if not corpora:
        members = listed([file.plain_name.name for file in files]) or "nothing"
        raise MissingLanguage(f"{path} has no {'-'.join(languages)} corpus; it holds {members}")
    if len(corpora) > 1:
        raise UserError(
            f"{path} holds several corpora ({listed(list(map(str, corpora)))}): "
            f"name each as in {path / next(iter(corpora))}"
        )
    return next(iter(corpora.values()))


def _is_hidden_or_note(member: PurePath) -> bool:
    return member.name.startswith((".", "_")) or member.stem.lower() in _NOTES
