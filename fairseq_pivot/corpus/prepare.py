"""`fairseq-pivot prepare`: read, check and clean, learn vocabularies, and write a data folder."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fairseq_pivot.corpus import cleaning, vocabularies
from fairseq_pivot.corpus.checks import CorpusChecks
from fairseq_pivot.corpus.held_out import HeldOutSet, read_held_out_sets, sentences_by_language
from fairseq_pivot.corpus.options import PrepareOptions
from fairseq_pivot.corpus.pairs import Pairs, ScratchSpace, scratch_space_in
from fairseq_pivot.corpus.readers import read_numbered_rows
from fairseq_pivot.corpus.writer import PreparedWriter
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel, read_model
from fairseq_pivot.formats.prepared_data import DROPPED_PAIRS
from fairseq_pivot.storage import new_folder
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.text.lines import UndecodableText
from fairseq_pivot.triangle import CorpusName
from fairseq_pivot.vocabulary import SPECIALS

Report = Callable[[str], None]


def prepare(options: PrepareOptions, out: Path, report: Report) -> None:
    cascade = _read_cascade(options.like, options) if options.like else None
    with new_folder(out) as folder:
        writer = PreparedWriter(folder, options.languages, options.limits)
        with scratch_space_in(folder) as scratch_space:
            corpora, held_out_sets = _read_and_check(options, scratch_space, report)
            if options.split_overlap:
                cleaning.split_overlap(corpora["source_pivot"], corpora["pivot_target"])
            if "valid" not in options.held_out:
                for pairs in corpora.values():
                    rows = cleaning.hold_out_validation(pairs)
                    held_out_sets.append(HeldOutSet("valid", pairs.direction, rows))
            _drop_leaks(corpora, held_out_sets, report)

            tokens = {name: vocabularies.count_tokens(pairs) for name, pairs in corpora.items()}
            if cascade:
                writer.use_vocabularies_of(cascade)
            else:
                writer.use_new_vocabularies(_learn_vocabularies(options, tokens, report))
            for name, pairs in corpora.items():
                writer.write_training(pairs, tokens.pop(name))
        for held_out in held_out_sets:
            if held_out.rows:
                writer.write_held_out(held_out)
                report(f"{held_out.split} {held_out.direction}: {len(held_out.rows):,} pairs")
        writer.finish()
    if (out / DROPPED_PAIRS).stat().st_size:
        report(f"the dropped pairs are listed in {out / DROPPED_PAIRS}")


def _read_cascade(folder: Path, options: PrepareOptions) -> StoredModel:
    if options.whole_words or options.vocabulary_size:
        raise UserError("--like brings its vocabularies, so --words and --vocab-size do not apply")
    model = read_model(folder)
    if model.languages != options.languages:
        raise UserError(f"{folder} translates {'→'.join(model.languages)}, unlike --langs")
    return model


def _read_and_check(
    options: PrepareOptions, scratch_space: ScratchSpace, report: Report
) -> tuple[dict[CorpusName, Pairs], list[HeldOutSet]]:
    checks = CorpusChecks(enabled=options.check_corpora)
    encoding = options.legacy_encoding
    corpora = {}
    try:
        held_out_sets = read_held_out_sets(options, checks, scratch_space, report)
        for corpus, names in options.training.items():
            direction = options.languages.corpora[corpus]
            origins = [
                (name, checks.watch(name, direction, read_numbered_rows(name, direction, encoding)))
                for name in names
            ]
            corpora[corpus] = Pairs(direction, scratch_space)
            cleaning.add_clean(corpora[corpus], origins, options.limits)
    except UndecodableText as error:
        raise UserError(f"{error}, or name its code page with --encoding") from error
    checks.refuse_swaps()
    return corpora, held_out_sets


def _drop_leaks(
    corpora: Mapping[CorpusName, Pairs], held_out_sets: Sequence[HeldOutSet], report: Report
) -> None:
    """This is the last step of cleaning, so it also reports on the whole."""
    held_out_sentences = sentences_by_language(held_out_sets)
    for pairs in corpora.values():
        cleaning.drop_leaks(pairs, held_out_sentences)
        summary = cleaning.kept_and_dropped(pairs.count, pairs.dropped)
        if not pairs.count:
            raise UserError(f"no {pairs.name} pair is left to train on: {summary}")
        report(f"train {pairs.name}: {summary}")


def _learn_vocabularies(
    options: PrepareOptions, tokens: Mapping[CorpusName, Sequence[Counter[str]]], report: Report
) -> dict[str, Codec]:
    """One for each language, from all its text; so the two legs share the pivot's."""
    merged: dict[str, Counter[str]] = {language: Counter() for language in options.languages}
    for corpus, sides in tokens.items():
        for language, side in zip(options.languages.corpora[corpus], sides, strict=True):
            merged[language].update(side)
    most_tokens = max(side.total() for sides in tokens.values() for side in sides)

    codecs = {}
    for language, counts in merged.items():
        if options.whole_words:
            wanted = options.vocabulary_size or vocabularies.DEFAULT_WORDS
            codecs[language] = vocabularies.learn_words(counts, wanted)
            size, unit = len(codecs[language].symbols) - len(SPECIALS), "words"
        else:
            wanted = options.vocabulary_size or vocabularies.default_size(most_tokens, counts)
            codecs[language] = vocabularies.learn_subwords(counts, wanted)
            size, unit = len(codecs[language].symbols), "subwords"
        summary = f"vocabulary {language}: {size:,} {unit}"
        if size < wanted:
            summary += f", since its text has too few for {wanted:,}"
        elif size > wanted:
            summary += f", since {wanted:,} cannot hold its characters"
        report(summary)
    return codecs
