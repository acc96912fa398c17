"""`fairseq-pivot prepare`: read, clean, learn vocabularies, and write a data folder."""

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_pivot.corpus import vocabularies
from fairseq_pivot.corpus.cleaning import Pairs, is_overlong, kept_and_dropped, split_overlap
from fairseq_pivot.corpus.readers import Row, read_held_out
from fairseq_pivot.corpus.writer import Languages, Writer
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel, read_model
from fairseq_pivot.storage import new_folder, write_json
from fairseq_pivot.text.codec import Codec
from fairseq_pivot.vocabulary import SPECIALS

HeldOut = dict[Languages, list[Row]]
Say = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    languages: tuple[str, str, str]
    source_pivot: Sequence[str]
    pivot_target: Sequence[str]
    bridge: Sequence[str]
    valid: str | None
    test: str | None
    vocab_size: int | None
    words: bool
    max_length: int
    max_ratio: float
    split_overlap: bool
    like: Path | None  # a model folder whose vocabularies to use

    @property
    def sides(self) -> dict[str, Languages]:
        source, pivot, target = self.languages
        return {
            "source_pivot": (source, pivot),
            "pivot_target": (pivot, target),
            "bridge": (source, target),
        }


def prepare(request: Request, out: Path, say: Say) -> None:
    like = _cascade(request.like, request) if request.like else None
    with new_folder(out) as folder, tempfile.TemporaryDirectory(dir=folder) as scratch:
        held = {
            split: _read_held_out(getattr(request, split), request) for split in ("valid", "test")
        }
        corpora = _clean(request, held, Path(scratch), say)
        tokens = {name: vocabularies.count_tokens(pairs) for name, pairs in corpora.items()}
        writer = Writer(folder)
        if like:
            writer.use_those_of(like)
        else:
            writer.use_new(_learn_vocabularies(request, corpora, tokens, say))
        words = {name: list(map(vocabularies.count_words, tokens.pop(name))) for name in corpora}

        sizes = {name: writer.write_training(pairs, words[name]) for name, pairs in corpora.items()}
        for split, sets in held.items():
            for languages, rows in sets.items():
                writer.write_held_out(split, languages, rows)
                if rows:
                    say(f"{split} {'-'.join(languages)}: {len(rows):,} pairs")
        by_language = {
            n: dict(zip(corpora[n].languages, own, strict=True)) for n, own in words.items()
        }
        write_json(folder / "words.json", by_language)
        content = {
            "languages": request.languages,
            "limits": [request.max_length, min(request.max_ratio, 1e9)],  # JSON has no infinity
            "like": like and {"longest": like.longest, "copies": like.copies},
            "train": sizes,
            "valid": {n: len(held["valid"].get(own, ())) for n, own in request.sides.items()},
        }
        shutil.rmtree(scratch)
        writer.finish(content)


def _cascade(folder: Path, request: Request) -> StoredModel:
    if request.words or request.vocab_size:
        raise UserError("--like brings its vocabularies, so --words and --vocab-size do not apply")
    model = read_model(folder)
    if model.languages != tuple(request.languages):
        raise UserError(f"{folder} translates {'→'.join(model.languages)}, unlike --langs")
    return model


def _read_held_out(name: str | None, request: Request) -> HeldOut:
    """The rows of each side of the triangle that the text has: all three, or source–target."""
    text = {} if name is None else read_held_out(name, request.languages)
    return {
        (source, target): list(zip(text[source], text[target], strict=True))
        for source, target in request.sides.values()
        if source in text and target in text
    }


def _clean(request: Request, held: dict[str, HeldOut], scratch: Path, say: Say) -> dict[str, Pairs]:
    """The training corpora. Validation pairs that are taken from them go into `held`."""
    corpora = {
        n: Pairs(side, scratch / n) for n, side in request.sides.items() if getattr(request, n)
    }
    for name, pairs in corpora.items():
        pairs.read(getattr(request, name), request.max_length, request.max_ratio)
    if request.split_overlap:
        split_overlap(corpora["source_pivot"], corpora["pivot_target"])
    if request.valid is None:
        held["valid"] = {pairs.languages: pairs.hold_out() for pairs in corpora.values()}

    sentences: dict[str, set[str]] = defaultdict(set)
    for languages, rows in (item for sets in held.values() for item in sets.items()):
        for language, texts in zip(languages, zip(*rows, strict=True), strict=False):
            sentences[language].update(texts)
    # Test text keeps every line, so that translations stay in step with its file.
    for languages, rows in held["valid"].items():
        kept = [row for row in rows if all(row) and not is_overlong(row, request.max_length)]
        if len(kept) < len(rows):
            say(f"valid {'-'.join(languages)}: dropped {len(rows) - len(kept):,} blank or overlong")
        rows[:] = kept
    if request.valid and not any(held["valid"].values()):
        raise UserError(f"every pair of {request.valid} is blank or longer than --max-length")
    for pairs in corpora.values():
        pairs.drop_leaks(sentences)
        summary = kept_and_dropped(pairs.count, pairs.dropped)
        if not pairs.count:
            raise UserError(f"no {pairs.name} pair is left to train on: {summary}")
        say(f"train {pairs.name}: {summary}")
    return corpora


def _learn_vocabularies(
    request: Request,
    corpora: Mapping[str, Pairs],
    tokens: Mapping[str, Sequence[Counter[str]]],
    say: Say,
) -> dict[str, Codec]:
    """One for each language, from all its text; so the two legs share the pivot's."""
    merged: dict[str, Counter[str]] = {language: Counter() for language in request.languages}
    for name, pairs in corpora.items():
        for language, own in zip(pairs.languages, tokens[name], strict=True):
            merged[language].update(own)
    largest = max(own.total() for sides in tokens.values() for own in sides)
    size = request.vocab_size or (30_000 if request.words else vocabularies.default_size(largest))
    learn = vocabularies.learn_words if request.words else vocabularies.learn_subwords
    codecs = {language: learn(own, size) for language, own in merged.items()}
    for language, codec in codecs.items():
        found = len(codec.symbols) - len(SPECIALS) * request.words
        fewer = f", since its text has too few for {size:,}" if found < size else ""
        say(f"vocabulary {language}: {found:,} {'words' if request.words else 'subwords'}{fewer}")
    return codecs
