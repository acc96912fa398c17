"""The first half of `prepare`: all the user's text is read, checked and cleaned."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_pivot.corpus import cleaning, monolingual
from fairseq_pivot.corpus.checks import CorpusChecks
from fairseq_pivot.corpus.held_out import HeldOutSet, read_held_out_sets, sentences_by_language
from fairseq_pivot.corpus.options import PrepareOptions
from fairseq_pivot.corpus.pairs import Pairs, ScratchSpace
from fairseq_pivot.corpus.readers import read_any_languages, read_numbered_rows
from fairseq_pivot.corpus.rows import NumberedRow
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.prepared_data import monolingual_name
from fairseq_pivot.text.lines import UndecodableText
from fairseq_pivot.triangle import CorpusName

Report = Callable[[str], None]
_WordLists = dict[CorpusName, list[tuple[str, list[NumberedRow]]]]  # each with its name


class CleanText(NamedTuple):
    corpora: dict[CorpusName, Pairs]  # each has its sentences, and then its word lists
    sentence_pairs: Counter[CorpusName]
    held_out_sets: list[HeldOutSet]


def read_and_clean(
    options: PrepareOptions, folder: Path, scratch_space: ScratchSpace, report: Report
) -> CleanText:
    """Monolingual text goes straight to its place in the prepared `folder`."""
    try:
        return _read_and_clean(options, folder, scratch_space, report)
    except UndecodableText as error:
        raise UserError(f"{error}, or name its code page with --encoding") from error


def _read_and_clean(
    options: PrepareOptions, folder: Path, scratch_space: ScratchSpace, report: Report
) -> CleanText:
    checks = CorpusChecks(enabled=options.check_corpora)
    held_out_sets = read_held_out_sets(options, checks, scratch_space, report)
    word_lists = _read_word_lists(options, checks)
    monolingual_origins = monolingual.open_monolingual(options, checks)
    corpora = _read_corpora(options, checks, scratch_space)
    checks.refuse_swaps()

    if options.split_overlap:
        cleaning.split_overlap(corpora["source_pivot"], corpora["pivot_target"])
    validated = [held_out.direction for held_out in held_out_sets if held_out.is_validation]
    for pairs in corpora.values():
        if pairs.direction not in validated:
            rows = cleaning.hold_out_validation(pairs)
            held_out_sets.append(HeldOutSet("valid", pairs.direction, rows))
    held_out_sentences = sentences_by_language(held_out_sets)
    for pairs in corpora.values():
        cleaning.drop_leaks(pairs, held_out_sentences)
        _report_kept(f"train {pairs.name}", pairs, pairs.count, pairs.dropped, report)

    sentence_pairs = Counter({corpus: pairs.count for corpus, pairs in corpora.items()})
    for corpus, origins in word_lists.items():
        if corpus not in corpora:
            corpora[corpus] = Pairs(options.languages.corpora[corpus], scratch_space)
        _add_word_lists(corpora[corpus], origins, options, held_out_sentences, report)

    for language, files in monolingual_origins.items():
        path = folder / monolingual_name(language)
        path.parent.mkdir(exist_ok=True)
        summary = monolingual.write_sample(
            language,
            files,
            path,
            corpora=list(corpora.values()),
            held_out_sentences=held_out_sentences,
            max_length=options.limits.max_length,
            scratch_space=scratch_space,
        )
        report(f"mono {language}: {summary}")
    return CleanText(corpora, sentence_pairs, held_out_sets)


def _read_corpora(
    options: PrepareOptions, checks: CorpusChecks, scratch_space: ScratchSpace
) -> dict[CorpusName, Pairs]:
    corpora, encoding = {}, options.legacy_encoding
    for corpus, names in options.training.items():
        direction = options.languages.corpora[corpus]
        origins = [
            (name, checks.watch(name, direction, read_numbered_rows(name, direction, encoding)))
            for name in names
        ]
        corpora[corpus] = Pairs(direction, scratch_space)
        cleaning.add_clean(corpora[corpus], origins, options.limits)
    return corpora


def _read_word_lists(options: PrepareOptions, checks: CorpusChecks) -> _WordLists:
    word_lists: _WordLists = {}
    for name in options.word_lists:
        for text in read_any_languages(name, options.languages, options.legacy_encoding):
            for direction, rows in text.by_direction().items():
                checks.note_word_list(name, direction, [row for _, row in rows])
                corpus = options.languages.corpus_for(direction)
                word_lists.setdefault(corpus, []).append((name, rows))
    return word_lists


def _add_word_lists(
    pairs: Pairs,
    origins: Sequence[tuple[str, list[NumberedRow]]],
    options: PrepareOptions,
    held_out_sentences: Mapping[str, set[str]],
    report: Report,
) -> None:
    count_before, dropped_before = pairs.count, pairs.dropped.copy()
    cleaning.add_word_lists(pairs, origins, options.limits.max_length, held_out_sentences)
    kept, dropped = pairs.count - count_before, pairs.dropped - dropped_before
    _report_kept(f"word list {pairs.name}", pairs, kept, dropped, report)


def _report_kept(
    title: str, pairs: Pairs, kept: int, dropped: Mapping[str, int], report: Report
) -> None:
    summary = cleaning.kept_and_dropped(kept, dropped)
    if not pairs.count:
        raise UserError(f"no {pairs.name} pair is left to train on: {summary}")
    report(f"{title}: {summary}")
