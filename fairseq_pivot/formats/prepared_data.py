"""The folder that `fairseq-pivot prepare` writes, as its manifest describes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.manifest import FolderFormat, Manifest
from fairseq_pivot.triangle import CorpusName, Direction, Triangle

# The split that teaches copying, which is added to `train`. fairseq's own name for such a split,
# `train1`, would crash its translation task.
COPYING_SPLIT = "copying"
HELD_OUT_SPLITS = ("valid", "test")
# Every pair that was left out, with its origin and the reason. Versions 1 and 2 have no such list.
# It is for the user, who may edit or remove it, so the manifest has no checksum for it.
DROPPED_PAIRS = "dropped.jsonl"
# The files of text and of ids, which may be gigabytes.
CORPUS_ENDINGS = (".bin", ".idx", ".tsv", ".lines")


@dataclass(frozen=True, kw_only=True)
class CorpusSize:
    pairs: int
    tokens: int  # on the longer side of each pair
    long_source: int  # the tokens that only one source sentence in a thousand exceeds
    word_list_pairs: int = 0  # how many of the pairs, at the end, come from word lists

    @property
    def sentence_pairs(self) -> int:
        return self.pairs - self.word_list_pairs


class CleaningLimits(NamedTuple):
    max_length: int = 100
    max_ratio: float = 3


@dataclass(frozen=True, kw_only=True)
class VocabularyOrigin:
    """The models whose vocabularies `prepare --like` took, by the fields of their manifests."""

    longest: int
    copies: bool

    @classmethod
    def of_all(cls, origins: Sequence["VocabularyOrigin"]) -> "VocabularyOrigin | None":
        if not origins:
            return None
        return cls(
            longest=max(origin.longest for origin in origins),
            copies=all(origin.copies for origin in origins),
        )


@dataclass(frozen=True, kw_only=True)
class PreparedManifest(Manifest):
    languages: Triangle
    train: dict[CorpusName, CorpusSize]  # any of them may be absent
    valid: dict[CorpusName, int]  # the number of validation pairs
    subwords: bool  # false for vocabularies of whole words
    # Version 1 has neither of these.
    limits: CleaningLimits = CleaningLimits()  # noqa: RUF009
    like: VocabularyOrigin | None = None
    # Versions 1 and 2 have none of these.
    mono: dict[str, int] = field(default_factory=dict)  # lines of monolingual text, by language
    long_monolingual: int = 0  # as `long_source`, for languages that have no parallel sentences
    vocabulary_size: int | None = None  # if the user chose one

    @property
    def long_sentence(self) -> int:
        """The tokens that few sentences exceed in the text that models learn from."""
        return max([self.long_monolingual, *(size.long_source for size in self.train.values())])

    def has_sentences(self, corpus: CorpusName) -> bool:
        """A word list alone joins other pairs of its languages, but cannot train a translator."""
        return corpus in self.train and self.train[corpus].sentence_pairs > 0

    def has_vocabulary(self, language: str) -> bool:
        """A language has none if it had no training text, and no model gave it one."""
        return f"dict.{language}.txt" in self.files

    def has_own_dictionaries(self, corpus: Direction) -> bool:
        """Such a corpus lies in a subfolder that is named for its direction."""
        return f"{corpus}/dict.{corpus.source}.txt" in self.files


PREPARED_DATA = FolderFormat(
    manifest_name="prepared.json",
    manifest_type=PreparedManifest,
    version=3,
    description="a folder made by fairseq-pivot prepare",
)


def held_out_text_name(split: str, stored_direction: Direction) -> str:
    """The file with a line for each held-out pair, and a tab between its two sides.

    Ids cannot give back a word that the vocabulary lacks. Versions 1 and 2 have only the ids.
    """
    return f"held-out/{split}.{stored_direction}.tsv"


def monolingual_name(language: str) -> str:
    """The file with a sentence on each line, in a shuffled order."""
    return f"monolingual/{language}.lines"


def no_vocabulary(folder: Path, language: str) -> UserError:
    return UserError(
        f"{folder} has no {language} vocabulary, since it has no {language} training text: "
        f"prepare it with some, or with --like and a model that has {language}"
    )


def read_unchecked(folder: Path) -> PreparedManifest:
    """The manifest alone, without the time that reading every file takes."""
    return PREPARED_DATA.read(folder, unchecked=("",))


def corpus_folder(data: Path, languages: Sequence[str]) -> Path:
    """Where a corpus lies: one whose dictionaries are its own has a subfolder `A-B`."""
    if PREPARED_DATA.is_in(data):
        manifest, direction = read_unchecked(data), Direction(*languages)
        for stored_direction in (direction, direction.reversed()):
            if manifest.has_own_dictionaries(stored_direction):
                return data / str(stored_direction)
    return data
