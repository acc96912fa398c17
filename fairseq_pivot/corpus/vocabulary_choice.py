"""Which vocabulary each corpus has for each language: a trained translator's, or a new one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairseq_pivot.corpus import vocabularies
from fairseq_pivot.corpus.rows import batches
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import read_model
from fairseq_pivot.formats.prepared_data import VocabularyOrigin
from fairseq_pivot.text.codec import Codec, write_dictionary
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import Direction, Triangle
from fairseq_pivot.vocabulary import SPECIALS

# By a corpus's stored direction, and then by language. A language may have no vocabulary.
CorpusVocabularies = dict[Direction, dict[str, VocabularyFiles]]
# What each trained translator reads and writes with.
GivenVocabularies = Mapping[Direction, tuple[VocabularyFiles, VocabularyFiles]]


class LearnedVocabulary(NamedTuple):
    files: VocabularyFiles
    summary: str


def choose_vocabularies(
    languages: Triangle,
    *,
    given: GivenVocabularies,
    learned: Mapping[str, VocabularyFiles],
    current: CorpusVocabularies,
) -> CorpusVocabularies:
    """A corpus has its translator's vocabularies, or else the learned ones.

    Failing both, it shares what a translator brings to another corpus, so that the legs have one
    pivot vocabulary wherever they can; or else it keeps its current ones.
    """
    of_translator = {
        languages.corpora[languages.corpus_for(direction)]: {end.code: end for end in ends}
        for direction, ends in given.items()
    }
    brought: dict[str, VocabularyFiles] = {}
    for direction in languages.corpora.values():
        for language, files in of_translator.get(direction, {}).items():
            before = current.get(direction, {}).get(language)
            if before is None or not before.is_like(files):
                brought.setdefault(language, files)

    chosen = {}
    for direction in languages.corpora.values():
        best = {**current.get(direction, {}), **brought, **learned}
        best |= of_translator.get(direction, {})
        chosen[direction] = {language: best[language] for language in direction if language in best}
    return chosen


def are_alike(first: Mapping[str, VocabularyFiles], second: Mapping[str, VocabularyFiles]) -> bool:
    return first.keys() == second.keys() and all(
        files.is_like(second[language]) for language, files in first.items()
    )


def vocabularies_of_models(
    folders: Sequence[Path], languages: Triangle
) -> tuple[GivenVocabularies, VocabularyOrigin | None]:
    """What `--like` names. Of a combination's members for one direction, the first counts.

    A published leg is never trained, so it is passed over.
    """
    given: dict[Direction, tuple[VocabularyFiles, VocabularyFiles]] = {}
    origins = []
    for folder in folders:
        model = read_model(folder).spelled_as(languages)
        if not set(model.languages) <= set(languages):
            raise UserError(f"{folder} translates {'→'.join(model.languages)}, unlike --langs")
        of_model: dict[Direction, tuple[VocabularyFiles, VocabularyFiles]] = {}
        for leg in model.legs:
            ends = {end.code: end for end in (leg.source, leg.target)}
            if not leg.is_published and ends.keys() <= set(languages):
                direction = languages.corpora[languages.corpus_for(Direction(*ends))]
                of_model.setdefault(direction, (ends[direction.source], ends[direction.target]))
        for direction, pair in of_model.items():
            if not all(map(VocabularyFiles.is_like, pair, given.setdefault(direction, pair))):
                raise UserError(
                    f"{folder} has other {direction} vocabularies than an earlier model of --like: "
                    "name only one of them"
                )
        if of_model:
            origins.append(VocabularyOrigin(longest=model.longest, copies=model.copies))
    return given, VocabularyOrigin.of_all(origins)


def learn_vocabulary(
    language: str,
    tokens: Counter[str],
    folder: Path,
    *,
    whole_words: bool,
    size: int | None,
    corpus_tokens: int,
) -> LearnedVocabulary:
    """Write it into `folder`. Without `size`, the length of the largest corpus decides."""
    if whole_words:
        wanted = size or vocabularies.DEFAULT_WORDS
        codec = vocabularies.learn_words(tokens, wanted)
        reached, unit = len(codec.symbols) - len(SPECIALS), "words"
    else:
        wanted = size or vocabularies.default_size(corpus_tokens, tokens)
        codec = vocabularies.learn_subwords(tokens, wanted)
        reached, unit = len(codec.symbols), "subwords"
    write_dictionary(folder / f"dict.{language}.txt", codec.symbols, _symbol_counts(tokens, codec))
    if codec.subwords:
        (folder / f"spm.{language}.model").write_bytes(codec.subwords)

    summary = f"vocabulary {language}: {reached:,} {unit}"
    if reached < wanted:
        summary += f", since its text has too few for {wanted:,}"
    elif reached > wanted:
        summary += f", since {wanted:,} cannot hold its characters"
    return LearnedVocabulary(VocabularyFiles.in_folder(folder, language), summary)


def _symbol_counts(tokens: Counter[str], codec: Codec) -> list[int]:
    counts = np.zeros(len(codec.symbols), np.int64)
    for batch in batches(tokens, 5000):
        ids = [codec.ids(pieces) for pieces in codec.pieces(batch)]
        occurrences = np.repeat([tokens[token] for token in batch], list(map(len, ids)))
        np.add.at(counts, np.concatenate(ids), occurrences)
    return counts.tolist()
