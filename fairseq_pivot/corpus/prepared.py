"""What is made from a prepared folder: more pairs in its vocabularies, or its text in others."""

import itertools
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from fairseq_pivot.corpus import cleaning, swaps
from fairseq_pivot.corpus.binarise import binarise_training
from fairseq_pivot.corpus.held_out import sentences_by_language
from fairseq_pivot.corpus.pairs import Pairs, scratch_space_in
from fairseq_pivot.corpus.readers import read_numbered_rows, read_rows
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.corpus.stored_text import StoredText
from fairseq_pivot.corpus.vocabularies import count_tokens, count_tokens_in_files, count_words
from fairseq_pivot.corpus.vocabulary_choice import (
    CorpusVocabularies,
    GivenVocabularies,
    are_alike,
    choose_vocabularies,
    learn_vocabulary,
)
from fairseq_pivot.corpus.writer import PreparedWriter, WordCounts
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import WORD_COUNTS
from fairseq_pivot.formats.prepared_data import VocabularyOrigin, monolingual_name, no_vocabulary
from fairseq_pivot.storage import new_folder, read_json
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import Direction

_SYNTHETIC = "synthetic"  # among the corpora of `words.json`
_ROWS_TO_COMPARE = 5000  # of each corpus, to tell whether another one is swapped


class Prepared(StoredText):
    def write_more(
        self,
        names: Sequence[str],
        languages: Sequence[str],
        out: Path,
        *,
        checked: Collection[str] = (),
    ) -> Pairs:
        """Clean other corpora as `prepare` would, into a folder for `--synthetic-data`.

        Those of `names` that are `checked` are refused if their languages seem to be swapped.
        Only the counts of the result remain to be read.
        """
        direction = Direction(*languages)
        for language in direction:
            if not self.has_vocabulary(language):
                raise no_vocabulary(self.folder, language)
        if checked:
            self._refuse_swaps([name for name in names if name in checked], direction)
        codecs = {}
        for language, vocabulary in self.vocabularies(direction).items():
            vocabulary.copy_to(out)
            codecs[language] = vocabulary.codec()
        with scratch_space_in(out) as scratch_space:
            pairs = Pairs(direction, scratch_space)
            origins = [(name, read_numbered_rows(name, direction)) for name in names]
            cleaning.add_clean(pairs, origins, self.manifest.limits)
            cleaning.drop_leaks(pairs, sentences_by_language(self.held_out_sets()))
            word_counts = list(map(count_words, count_tokens(pairs)))
            binarise_training(pairs, out, codecs, word_counts, sentence_pairs=pairs.count)
        return pairs

    def _refuse_swaps(self, names: Sequence[str], direction: Direction) -> None:
        texts: list[tuple[Sequence[str], Sequence[Row]]] = [
            (held_out.direction, held_out.rows) for held_out in self.held_out_sets()
        ]
        span = slice(_ROWS_TO_COMPARE)
        for stored in self.languages.corpora.values():
            texts.append((stored, self.rows("train", stored, span)))
        for language in self.manifest.mono:
            texts.append(([language], [(line,) for line in self.monolingual(language, span)]))
        trusted = [swaps.sample_of(str(self.folder), languages, rows) for languages, rows in texts]
        for name in names:
            start = list(itertools.islice(read_rows(name, direction), _ROWS_TO_COMPARE))
            sample = swaps.sample_of(name, direction, start)
            if finding := swaps.describe_other_language(sample, trusted):
                raise UserError(f"{finding}; are its sides swapped?")

    def with_vocabularies(
        self,
        out: Path,
        given: GivenVocabularies | None = None,
        learn_from: Mapping[str, Sequence[Path]] | None = None,
        *,
        like: VocabularyOrigin | None = None,
    ) -> "Prepared":
        """The same text in a new folder with other vocabularies, or `self` if none would change.

        A direction in `given` has those of its trained translator, which `like` may describe. A
        language in `learn_from` gets a new one, from those files and this folder's text in it.
        Training text is stored only as ids, so what this folder's vocabularies lack stays unknown.
        """
        directions = self.languages.corpora.values()
        current = {direction: self.vocabularies(direction) for direction in directions}
        word_counts = {
            corpus: {language: Counter(counts) for language, counts in sides.items()}
            for corpus, sides in read_json(self.folder / WORD_COUNTS).items()
        }
        with tempfile.TemporaryDirectory() as scratch:
            learned = {}
            for language, paths in (learn_from or {}).items():
                tokens = count_tokens_in_files(paths)
                word_counts.setdefault(_SYNTHETIC, {})[language] = count_words(tokens)
                learned[language] = self._learn_vocabulary(language, tokens, Path(scratch))
            chosen = choose_vocabularies(
                self.languages, given=given or {}, learned=learned, current=current
            )
            if all(are_alike(chosen[direction], current[direction]) for direction in directions):
                return self
            with new_folder(out) as folder:
                self._write_anew(folder, chosen, word_counts, like or self.manifest.like)
        return Prepared(out)

    def _learn_vocabulary(
        self, language: str, new_tokens: Counter[str], folder: Path
    ) -> VocabularyFiles:
        tokens, corpus_tokens = new_tokens.copy(), new_tokens.total()
        for direction in self.languages.corpora.values():
            if language in direction:
                side = count_tokens(self.training_rows(direction))[direction.index(language)]
                tokens.update(side)
                corpus_tokens = max(corpus_tokens, side.total())
        if language in self.manifest.mono:
            tokens.update(count_tokens_in_files([self.folder / monolingual_name(language)]))
        if not tokens:
            raise UserError(f"there is no {language} text to learn a vocabulary from")
        return learn_vocabulary(
            language,
            tokens,
            folder,
            whole_words=not self.manifest.subwords,
            size=self.manifest.vocabulary_size,
            corpus_tokens=corpus_tokens,
        ).files

    def _write_anew(
        self,
        folder: Path,
        vocabularies: CorpusVocabularies,
        word_counts: WordCounts,
        like: VocabularyOrigin | None,
    ) -> None:
        writer = PreparedWriter(folder, self.languages, vocabularies, word_counts)
        for corpus, size in self.manifest.train.items():
            rows = self.training_rows(self.languages.corpora[corpus])
            writer.write_training(corpus, rows, sentence_pairs=size.sentence_pairs)
        for held_out in self.held_out_sets():
            writer.write_held_out(held_out)
        for name in map(monolingual_name, self.manifest.mono):
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self.folder / name, folder / name)
        writer.finish(
            limits=self.manifest.limits, vocabulary_size=self.manifest.vocabulary_size, like=like
        )
