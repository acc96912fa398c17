"""What `fairseq-pivot prepare` is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_pivot.formats.prepared_data import CleaningLimits
from fairseq_pivot.triangle import CorpusName, Triangle


@dataclass(frozen=True, kw_only=True)
class PrepareOptions:
    languages: Triangle
    # Text is named as `read_numbered_rows` takes it. What the user did not give has no entry.
    training: Mapping[CorpusName, Sequence[str]]
    word_lists: Sequence[str]
    monolingual: Mapping[str, Sequence[Path]]  # by language
    held_out: Mapping[str, Sequence[str]]  # by split
    legacy_encoding: str | None  # of the files that are not Unicode
    check_corpora: bool  # for swapped and shifted sides
    limits: CleaningLimits
    split_overlap: bool
    vocabulary_size: int | None  # by default it follows the amount of text
    whole_words: bool
    like: Sequence[Path]  # model folders whose vocabularies to use
