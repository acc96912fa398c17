"""A training corpus on its way through `prepare`, and the list of what is dropped from it."""

import contextlib
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from tqdm import tqdm

from fairseq_pivot.corpus.rows import NumberedRow, Row
from fairseq_pivot.formats.prepared_data import DROPPED_PAIRS
from fairseq_pivot.triangle import Direction

ReasonToDrop = Callable[[Row], str | None]


class ScratchSpace:
    """Where corpora lie while they are cleaned, and where each dropped pair is listed."""

    def __init__(self, folder: Path, dropped_list: IO[str]) -> None:
        self.folder = folder
        self._dropped_list = dropped_list
        self._encoder = json.JSONEncoder(ensure_ascii=False)

    def list_dropped(
        self, origin: str, pair: NumberedRow, languages: Sequence[str], reason: str
    ) -> None:
        line_number, row = pair
        translation = dict(zip(languages, row, strict=True))
        entry = {"origin": origin, "line": line_number, "reason": reason}
        self._dropped_list.write(self._encoder.encode(entry | {"translation": translation}) + "\n")


@contextlib.contextmanager
def scratch_space_in(folder: Path) -> Iterator[ScratchSpace]:
    """Only the list of dropped pairs is left in the folder afterwards."""
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        # An origin's name may have bytes that are not UTF-8.
        (folder / DROPPED_PAIRS).open("w", encoding="utf-8", errors="replace") as dropped_list,
    ):
        yield ScratchSpace(Path(scratch), dropped_list)


class Pairs:
    """Pairs in a scratch file, so that memory does not grow with the text.

    A line has the index of the pair's origin, its line there and its two sides. Tabs part them,
    since normalised text has none.
    """

    def __init__(self, direction: Direction, scratch_space: ScratchSpace) -> None:
        self.direction = direction
        self.name = str(direction)
        self.count = 0
        self.dropped: Counter[str] = Counter()  # by reason
        self._path = scratch_space.folder / self.name
        self._path.touch()
        self._scratch_space = scratch_space
        self._origins: list[str] = []

    def __iter__(self) -> Iterator[Row]:
        with _open(self._path, "r") as file:
            for line in file:
                _, _, source, target = line[:-1].split("\t")
                yield source, target

    def add(self, origin: str, rows: Iterable[NumberedRow], reason_to_drop: ReasonToDrop) -> None:
        origin_index = len(self._origins)
        self._origins.append(origin)
        with _open(self._path, "a") as file:
            for line_number, row in self._with_progress(rows):
                if reason := reason_to_drop(row):
                    self._note_dropped(origin, (line_number, row), reason)
                else:
                    file.write(f"{origin_index}\t{line_number}\t{row[0]}\t{row[1]}\n")
                    self.count += 1

    def drop(self, reason_to_drop: ReasonToDrop) -> None:
        kept_path = self._path.with_suffix(".kept")
        with _open(self._path, "r") as file, _open(kept_path, "w") as kept:
            for line in self._with_progress(file):
                origin_index, line_number, source, target = line[:-1].split("\t")
                if reason := reason_to_drop((source, target)):
                    origin = self._origins[int(origin_index)]
                    self._note_dropped(origin, (int(line_number), (source, target)), reason)
                    self.count -= 1
                else:
                    kept.write(line)
        kept_path.replace(self._path)

    def _note_dropped(self, origin: str, pair: NumberedRow, reason: str) -> None:
        self.dropped[reason] += 1
        self._scratch_space.list_dropped(origin, pair, self.direction, reason)

    def _with_progress(self, items: Iterable) -> Iterable:
        return tqdm(items, self.name, unit=" pairs", leave=False, disable=None, delay=1)


def _open(path: Path, mode: str) -> IO[str]:
    return path.open(mode, encoding="utf-8", newline="\n")
