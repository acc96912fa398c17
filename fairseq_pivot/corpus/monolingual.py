"""Monolingual text: a fair sample of its distinct sentences, in a shuffled order."""

import hashlib
import itertools
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from tqdm import tqdm

from fairseq_pivot.corpus import cleaning
from fairseq_pivot.corpus.checks import CorpusChecks
from fairseq_pivot.corpus.options import PrepareOptions
from fairseq_pivot.corpus.pairs import Pairs, ScratchSpace
from fairseq_pivot.corpus.readers import read_numbered_lines
from fairseq_pivot.corpus.rows import NumberedRow, Row
from fairseq_pivot.errors import UserError

# A language keeps as many lines as the larger of these allows.
MOST_LINES = 1_000_000
MOST_LINES_A_PAIR = 10

_ROWS_TO_CHECK = 5000  # from the start of each file, for its language
_BEYOND_SAMPLE = "beyond the sample"

Origin = tuple[str, Iterable[NumberedRow]]  # a file's name, and rows of one sentence


class SentenceSample:
    """The sentences whose hashes are the lowest, in the order of those hashes.

    That order is a shuffle which brings repeats together, and which depends on the text alone.
    Sentences lie in `spool`, so that memory has only a hash and an offset for each.
    """

    def __init__(
        self, language: str, most_lines: int, spool: IO[bytes], scratch_space: ScratchSpace
    ) -> None:
        self.dropped: Counter[str] = Counter()  # by reason
        self._language, self._most_lines = language, most_lines
        self._spool, self._scratch_space = spool, scratch_space
        self._origins: list[str] = []
        self._hashes, self._offsets = array("Q"), array("Q")
        self._highest_hash = 2**64  # that can still be among the lowest

    def add(
        self, origin: str, rows: Iterable[NumberedRow], reason_to_drop: Callable[[Row], str | None]
    ) -> None:
        origin_index = len(self._origins)
        self._origins.append(origin)
        for line_number, row in tqdm(
            rows, origin, unit=" lines", leave=False, disable=None, delay=1
        ):
            sentence = row[0].encode()
            sentence_hash = int.from_bytes(hashlib.blake2b(sentence, digest_size=8).digest(), "big")
            if sentence_hash > self._highest_hash:
                self.dropped[_BEYOND_SAMPLE] += 1
            elif reason := reason_to_drop(row):
                self._note_dropped(origin, (line_number, row), reason)
            else:
                self._hashes.append(sentence_hash)
                self._offsets.append(self._spool.tell())
                self._spool.write(b"%d\t%d\t%b\n" % (origin_index, line_number, sentence))
                if len(self._hashes) >= 2 * self._most_lines:
                    self._keep_lowest()

    def write(self, path: Path) -> int:
        """Returns the number of lines."""
        self._keep_lowest()
        with path.open("wb") as file:
            for offset in self._offsets:
                _, _, sentence = self._record_at(offset)
                file.write(sentence + b"\n")
        return len(self._offsets)

    def _keep_lowest(self) -> None:
        offsets = np.array(self._offsets)
        hashes, first_indices = np.unique(self._hashes, return_index=True)
        for offset in np.delete(offsets, first_indices).tolist():
            origin, line_number, sentence = self._record_at(offset)
            self._note_dropped(origin, (line_number, (sentence.decode(),)), cleaning.DUPLICATE)
        self._spool.seek(0, 2)  # back to its end
        if len(hashes) > self._most_lines:
            self.dropped[_BEYOND_SAMPLE] += len(hashes) - self._most_lines
            self._highest_hash = int(hashes[self._most_lines - 1])
        self._hashes = array("Q", hashes[: self._most_lines].tobytes())
        self._offsets = array("Q", offsets[first_indices[: self._most_lines]].tobytes())

    def _record_at(self, offset: int) -> tuple[str, int, bytes]:
        self._spool.seek(offset)
        origin_index, line_number, sentence = self._spool.readline()[:-1].split(b"\t")
        return self._origins[int(origin_index)], int(line_number), sentence

    def _note_dropped(self, origin: str, row: NumberedRow, reason: str) -> None:
        self.dropped[reason] += 1
        self._scratch_space.list_dropped(origin, row, [self._language], reason)


def open_monolingual(options: PrepareOptions, checks: CorpusChecks) -> dict[str, list[Origin]]:
    """Each language's files, of which only the start is read yet, and shown to `checks`."""
    origins: dict[str, list[Origin]] = {}
    for language, paths in options.monolingual.items():
        origins[language] = []
        for path in paths:
            rows = read_numbered_lines(path, options.legacy_encoding)
            start = list(itertools.islice(rows, _ROWS_TO_CHECK))
            checks.note_monolingual(str(path), language, [row for _, row in start])
            origins[language].append((str(path), itertools.chain(start, rows)))
    return origins


def write_sample(
    language: str,
    origins: Sequence[Origin],
    out: Path,
    *,
    corpora: Sequence[Pairs],
    held_out_sentences: Mapping[str, set[str]],
    max_length: int,
    scratch_space: ScratchSpace,
) -> str:
    """Write the sentences that are fit to train on and new. Returns a summary."""
    parallel_hashes = set(map(hash, _sentences_in(language, corpora)))

    def reason_to_drop(row: Row) -> str | None:
        if reason := cleaning.blank_or_overlong(row, max_length):
            return reason
        if cleaning.is_leak(row, [language], held_out_sentences):
            return cleaning.LEAK
        return "also in the parallel text" if hash(row[0]) in parallel_hashes else None

    most_lines = max(MOST_LINES, MOST_LINES_A_PAIR * sum(pairs.count for pairs in corpora))
    with tempfile.TemporaryFile(dir=scratch_space.folder) as spool:
        sample = SentenceSample(language, most_lines, spool, scratch_space)
        for origin, rows in origins:
            sample.add(origin, rows, reason_to_drop)
        count = sample.write(out)
    summary = cleaning.kept_and_dropped(count, sample.dropped, unit="lines")
    if not count:
        raise UserError(f"no line of --mono {language} is left to train on: {summary}")
    if sample.dropped[_BEYOND_SAMPLE]:
        summary += (
            f". The sample is random, and has at most {MOST_LINES:,} lines or "
            f"{MOST_LINES_A_PAIR} for each parallel pair, whichever is more"
        )
    return summary


def _sentences_in(language: str, corpora: Iterable[Pairs]) -> Iterator[str]:
    for pairs in corpora:
        if language in pairs.direction:
            side = pairs.direction.index(language)
            yield from (row[side] for row in pairs)
