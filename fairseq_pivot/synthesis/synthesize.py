"""`fairseq-pivot synthesize`: translate a corpus block by block, then join what is kept."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from fairseq_pivot.corpus.cleaning import kept_and_dropped, usual_ratio
from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.translator import Translator
from fairseq_pivot.progress import progress
from fairseq_pivot.search.options import MAX_BEAM, SearchOptions
from fairseq_pivot.storage import locked, staged
from fairseq_pivot.synthesis import METHODS, SynthesisSettings
from fairseq_pivot.synthesis.faults import copies_words, fault, lowest
from fairseq_pivot.synthesis.pivots import PivotFinder
from fairseq_pivot.synthesis.unfinished import Block, Triple, claim
from fairseq_pivot.text.spans import MASK
from fairseq_pivot.triangle import Direction

_BLOCK_PAIRS = 2000  # an interruption loses at most one block


def synthesize(
    model: StoredModel,
    data: Prepared,
    settings: SynthesisSettings,
    out: Path,
    *,
    proposer: StoredModel | None = None,
    drop_worst: float = 0,
    device: str | None = None,
) -> str:
    """Write `out.LANGUAGE` for all three languages, and return what was kept and dropped.

    `proposer` is a target→pivot model that helps the method "pivot".
    """
    if not 0 <= drop_worst < 1:
        raise UserError("--drop-worst is a share, from 0 to below 1")
    method = METHODS[settings.method]
    corpus, direction = method.corpus(data.languages), method.translator(data.languages)
    if settings.method == "pivot":
        teachers = [model, proposer] if proposer else [model]
        _check_pivot_job(model, data, settings)
        finder = PivotFinder(model, proposer, device=device, precision=settings.precision)
        make_block = partial(_find_pivots, finder, settings.beam)
    elif proposer:
        raise UserError("--proposer needs --method pivot")
    else:
        teachers = [_part_that_translates(model, direction, settings.method)]
        translator = Translator(teachers[0], device, settings.precision)
        search = _search_options(settings)
        translator.search([], search)  # so that bad options are refused before anything is written
        make_block = partial(_translate, translator, search)

    unfinished = Path(f"{out}.unfinished")
    outputs = [Path(f"{out}.{language}") for language in (*corpus, direction.target)]
    for output in outputs:
        if output.exists() and not unfinished.exists():
            raise UserError(f"{output} exists already: choose another --out, or remove it")

    with locked(unfinished, f"another run is writing {out} now"):
        claim(unfinished, teachers, data.manifest.files, settings)
        pairs = data.manifest.train[data.languages.corpus_for(corpus)].pairs
        blocks = {unfinished / f"{span.start}.json": span for span in _spans(pairs, settings.shard)}
        total = sum(len(span) for span in blocks.values())
        done = sum(len(span) for path, span in blocks.items() if path.exists())
        with progress(f"translating {direction}", total=total, done=done, unit=" pairs") as advance:
            for path, span in blocks.items():
                if not path.exists():
                    rows = data.rows("train", corpus, slice(span.start, span.stop))
                    torch.manual_seed(hash((settings.seed, span.start)) % 2**32)
                    make_block(rows).write(path)
                    advance(len(span))
        summary = _join(list(blocks), outputs, drop_worst)
        shutil.rmtree(unfinished)
    return summary


def _part_that_translates(model: StoredModel, direction: Direction, method: str) -> StoredModel:
    if part := model.between(direction.source, direction.target):
        return part
    alternative = ", or name any cascade" if method == "target" else ""
    raise UserError(
        f"--method {method} needs a model from {direction.source} to {direction.target}: "
        f"train one with --direction {direction}{alternative}"
    )


def _check_pivot_job(model: StoredModel, data: Prepared, settings: SynthesisSettings) -> None:
    if "bridge" not in data.manifest.train:
        raise UserError("--method pivot needs source-target pairs: prepare with --bridge")
    if model.languages != data.languages:
        raise UserError(f"--method pivot needs a cascade, {'→'.join(data.languages)}")
    if settings.sample is not None or not 1 <= settings.beam <= MAX_BEAM:
        raise UserError(f"--method pivot takes a --beam from 1 to {MAX_BEAM}, and no --sample")


def _search_options(settings: SynthesisSettings) -> SearchOptions:
    if settings.sample is None:
        return SearchOptions(beam=settings.beam)
    return SearchOptions(beam=1, sampling=True, sampling_topk=settings.sample)


def _spans(pairs: int, shard: tuple[int, int]) -> list[range]:
    """The pairs of each block. Shards take whole blocks, so together they do what one run would."""
    part, parts = shard
    spans = [
        range(start, min(start + _BLOCK_PAIRS, pairs)) for start in range(0, pairs, _BLOCK_PAIRS)
    ]
    return spans[len(spans) * part // parts : len(spans) * (part + 1) // parts]


def _translate(translator: Translator, search: SearchOptions, rows: Sequence[Row]) -> Block:
    usable_rows, segments_by_row = [], []
    for text, other_side in rows:
        segments = translator.segments(text)
        if MASK not in text + other_side and not copies_words(segments):
            usable_rows.append((text, other_side))
            segments_by_row.append(segments)
    best = [candidates[0] for candidates in translator.search(segments_by_row, search)]
    translated = list(zip(usable_rows, best, strict=True))
    ratio = usual_ratio([(text, translation.text) for (text, _), translation in translated])

    kept = []
    dropped = Counter({"with unknown words": len(rows) - len(usable_rows)})
    for (text, other_side), translation in translated:
        if reason := fault(text, translation.text, ratio):
            dropped[reason] += 1
        else:
            kept.append((round(translation.score, 3), (text, other_side, translation.text)))
    return Block(kept=kept, dropped=dropped)


def _find_pivots(finder: PivotFinder, beam: int, rows: Sequence[Row]) -> Block:
    pairs = [(source, target) for source, target in rows if MASK not in source + target]
    kept = [
        (round(pivot.score, 3), (source, target, pivot.text))
        for (source, target), pivot in zip(pairs, finder.find(pairs, beam), strict=True)
        if pivot and pivot.text
    ]
    dropped = {"with unknown words": len(rows) - len(pairs), "loops": len(pairs) - len(kept)}
    return Block(kept=kept, dropped=dropped)


def _join(block_paths: Sequence[Path], outputs: Sequence[Path], drop_worst: float) -> str:
    """Two passes over the blocks, so that only one is in memory at a time."""
    scores: Counter[float] = Counter()
    dropped: Counter[str] = Counter()
    for block in map(Block.read, block_paths):
        scores.update(score for score, _ in block.kept)
        dropped.update(block.dropped)
    worst_scores = lowest(scores, drop_worst)
    dropped["with the lowest scores"] = worst_scores.total()
    summary = kept_and_dropped(scores.total() - worst_scores.total(), dropped)

    with contextlib.ExitStack() as stack:
        partial_files = [stack.enter_context(staged(output)) for output in outputs]
        files = [stack.enter_context(path.open("wb")) for path in partial_files]
        for triple in _triples_without(worst_scores, block_paths):
            for file, text in zip(files, triple, strict=True):
                file.write(f"{text}\n".encode())
    return summary


def _triples_without(scores: Counter[float], block_paths: Sequence[Path]) -> Iterator[Triple]:
    still_to_drop = scores.copy()
    for block in map(Block.read, block_paths):
        for score, triple in block.kept:
            if still_to_drop[score]:
                still_to_drop[score] -= 1
            else:
                yield triple
