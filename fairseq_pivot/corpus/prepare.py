"""`fairseq-pivot prepare`: read, check and clean, learn vocabularies, and write a data folder."""

from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from fairseq_pivot.corpus.clean_text import CleanText, read_and_clean
from fairseq_pivot.corpus.options import PrepareOptions
from fairseq_pivot.corpus.pairs import scratch_space_in
from fairseq_pivot.corpus.vocabularies import count_tokens, count_tokens_in_files, count_words
from fairseq_pivot.corpus.vocabulary_choice import (
    choose_vocabularies,
    learn_vocabulary,
    vocabularies_of_models,
)
from fairseq_pivot.corpus.writer import PreparedWriter, WordCounts
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.prepared_data import DROPPED_PAIRS, monolingual_name
from fairseq_pivot.storage import new_folder
from fairseq_pivot.text.vocabulary_files import VocabularyFiles

Report = Callable[[str], None]
TokenCounts = dict[str, dict[str, Counter[str]]]  # by corpus, and then by language

_MONOLINGUAL = "monolingual"  # among the corpora of `words.json`


def prepare(options: PrepareOptions, out: Path, report: Report) -> None:
    given, vocabulary_origin = vocabularies_of_models(options.like, options.languages)
    covered = {language for direction in given for language in direction}
    _refuse_conflicting_options(options, covered)
    with new_folder(out) as folder:
        with scratch_space_in(folder) as scratch_space:
            text = read_and_clean(options, folder, scratch_space, report)
            tokens = _count_tokens(options, text, folder)
            learned = _learn_vocabularies(options, tokens, covered, scratch_space.folder, report)
            chosen = choose_vocabularies(
                options.languages, given=given, learned=learned, current={}
            )
            writer = PreparedWriter(folder, options.languages, chosen, _word_counts(tokens))
            del tokens  # which may be large
            for corpus, pairs in text.corpora.items():
                writer.write_training(corpus, pairs, sentence_pairs=text.sentence_pairs[corpus])
        for held_out in text.held_out_sets:
            if held_out.rows:
                writer.write_held_out(held_out)
                report(f"{held_out.split} {held_out.direction}: {len(held_out.rows):,} pairs")
        writer.finish(
            limits=options.limits, vocabulary_size=options.vocabulary_size, like=vocabulary_origin
        )
    if (out / DROPPED_PAIRS).stat().st_size:
        report(f"the dropped pairs are listed in {out / DROPPED_PAIRS}")


def _refuse_conflicting_options(options: PrepareOptions, covered: Collection[str]) -> None:
    if not (options.training or options.monolingual or options.word_lists):
        raise UserError(
            "there is no text to train on: give --source-pivot, --pivot-target, --bridge or --mono"
        )
    if options.split_overlap and not {"source_pivot", "pivot_target"} <= options.training.keys():
        raise UserError("--split-overlap needs both --source-pivot and --pivot-target")
    if len(covered) == len(options.languages) and (options.whole_words or options.vocabulary_size):
        raise UserError("--like brings its vocabularies, so --words and --vocab-size do not apply")


def _count_tokens(options: PrepareOptions, text: CleanText, folder: Path) -> TokenCounts:
    """Monolingual text counts only for a language that has no parallel sentences."""
    tokens: TokenCounts = {
        corpus: dict(zip(pairs.direction, count_tokens(pairs), strict=True))
        for corpus, pairs in text.corpora.items()
    }
    in_corpora = options.languages.languages_of(options.training)
    monolingual = {
        language: count_tokens_in_files([folder / monolingual_name(language)])
        for language in options.monolingual
        if language not in in_corpora
    }
    return tokens | {_MONOLINGUAL: monolingual} if monolingual else tokens


def _word_counts(tokens: TokenCounts) -> WordCounts:
    return {
        corpus: {language: count_words(side) for language, side in sides.items()}
        for corpus, sides in tokens.items()
    }


def _learn_vocabularies(
    options: PrepareOptions,
    tokens: TokenCounts,
    covered: Collection[str],
    folder: Path,
    report: Report,
) -> dict[str, VocabularyFiles]:
    """One for each language that `--like` leaves, from all its text; so the legs share one."""
    # Where there is parallel text, it bounds how much monolingual text a model learns from.
    corpus_tokens = max(
        side.total()
        for corpus, sides in tokens.items()
        for side in sides.values()
        if corpus != _MONOLINGUAL or not options.training
    )
    learned = {}
    for language in options.languages:
        if language in covered:
            continue
        merged: Counter[str] = Counter()
        for sides in tokens.values():
            merged.update(sides.get(language, {}))
        if not merged:
            report(f"vocabulary {language}: none, since it has no training text")
            continue
        learned[language], summary = learn_vocabulary(
            language,
            merged,
            folder,
            whole_words=options.whole_words,
            size=options.vocabulary_size,
            corpus_tokens=corpus_tokens,
        )
        report(summary)
    return learned
