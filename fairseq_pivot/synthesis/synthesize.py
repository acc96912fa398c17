"""`fairseq-pivot synthesize`: translate a text block by block, then join what is kept."""

import contextlib
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from fairseq_pivot.corpus.cleaning import kept_and_dropped
from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.progress import progress
from fairseq_pivot.search.options import MAX_BEAM
from fairseq_pivot.storage import locked, staged
from fairseq_pivot.synthesis import METHODS, SynthesisSettings
from fairseq_pivot.synthesis.faults import lowest
from fairseq_pivot.synthesis.pivots import PivotFinder
from fairseq_pivot.synthesis.teachers import Teachers
from fairseq_pivot.synthesis.unfinished import Block, claim
from fairseq_pivot.text.spans import MASK
from fairseq_pivot.triangle import Direction

_BLOCK_LINES = 2000  # an interruption loses at most one block


class Synthesized(NamedTuple):
    files: list[Path]
    summary: str  # what was kept and dropped


def synthesize(
    models: Sequence[StoredModel],
    data: Prepared,
    settings: SynthesisSettings,
    out: Path,
    *,
    proposer: StoredModel | None = None,
    drop_worst: float = 0,
    device: str | None = None,
) -> Synthesized:
    """Write `out.LANGUAGE` for each language that the text has, or the models reach.

    `proposer` is a target→pivot model that helps the method "pivot".
    """
    if not 0 <= drop_worst < 1:
        raise UserError("--drop-worst is a share, from 0 to below 1")
    languages_read = METHODS[settings.method].languages_read(data.languages)
    lines = _count_lines(data, languages_read, settings)
    make_block: Callable[[Sequence[Row]], Block]
    if settings.method == "pivot":
        models = [model.spelled_as(data.languages) for model in models]
        _check_pivot_job(models, data, settings)
        finder = PivotFinder(models[0], proposer, device=device, precision=settings.precision)
        make_block = partial(_find_pivots, finder, settings.beam)
        languages = [*languages_read, data.languages.pivot]
        models_used = [*models, proposer] if proposer else models
    elif proposer:
        raise UserError("--proposer needs --method pivot")
    else:
        teachers = Teachers(models, data.languages, settings, device)
        make_block = teachers.make_block
        languages, models_used = teachers.languages, teachers.models

    unfinished = Path(f"{out}.unfinished")
    outputs = [Path(f"{out}.{language}") for language in languages]
    for output in outputs:
        if output.exists() and not unfinished.exists():
            raise UserError(f"{output} exists already: choose another --out, or remove it")

    with locked(unfinished, f"another run is writing {out} now"):
        claim(unfinished, models_used, data.manifest.files, settings)
        blocks = {unfinished / f"{span.start}.json": span for span in _spans(lines, settings.shard)}
        total = sum(len(span) for span in blocks.values())
        done = sum(len(span) for path, span in blocks.items() if path.exists())
        title = f"translating into {' and '.join(languages[len(languages_read) :])}"
        with progress(title, total=total, done=done, unit=" lines") as advance:
            for path, span in blocks.items():
                if not path.exists():
                    torch.manual_seed(hash((settings.seed, span.start)) % 2**32)
                    make_block(_rows(data, languages_read, span)).write(path)
                    advance(len(span))
        summary = _join(list(blocks), outputs, drop_worst)
        shutil.rmtree(unfinished)
    return Synthesized(outputs, summary)


def _count_lines(data: Prepared, languages: Sequence[str], settings: SynthesisSettings) -> int:
    if len(languages) == 1:
        lines, flag = data.manifest.mono.get(languages[0], 0), f"--mono {languages[0]}=FILE"
    else:
        direction = Direction(*languages)
        corpus, flag = data.languages.corpus_for(direction), data.languages.corpus_flag(direction)
        lines = data.manifest.train[corpus].pairs if corpus in data.manifest.train else 0
    if not lines:
        raise UserError(f"--method {settings.method} has no text to read: prepare with {flag}")
    if settings.lines is not None and settings.lines < 1:
        raise UserError("--lines must be above 0")
    return min(lines, settings.lines or lines)


def _rows(data: Prepared, languages: Sequence[str], span: range) -> list[Row]:
    lines = slice(span.start, span.stop)
    if len(languages) == 1:
        return [(line,) for line in data.monolingual(languages[0], lines)]
    return data.rows("train", languages, lines)


def _check_pivot_job(
    models: Sequence[StoredModel], data: Prepared, settings: SynthesisSettings
) -> None:
    if [model.languages for model in models] != [data.languages]:
        raise UserError(f"--method pivot needs a cascade, {'→'.join(data.languages)}")
    if settings.sample is not None or not 1 <= settings.beam <= MAX_BEAM:
        raise UserError(f"--method pivot takes a --beam from 1 to {MAX_BEAM}, and no --sample")


def _spans(lines: int, shard: tuple[int, int]) -> list[range]:
    """The lines of each block. Shards take whole blocks, so together they do what one run would."""
    part, parts = shard
    spans = [
        range(start, min(start + _BLOCK_LINES, lines)) for start in range(0, lines, _BLOCK_LINES)
    ]
    return spans[len(spans) * part // parts : len(spans) * (part + 1) // parts]


def _find_pivots(finder: PivotFinder, beam: int, rows: Sequence[Row]) -> Block:
    pairs = [(source, target) for source, target in rows if MASK not in source + target]
    kept: list[tuple[float, Row]] = [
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
        for row in _rows_without(worst_scores, block_paths):
            for file, text in zip(files, row, strict=True):
                file.write(f"{text}\n".encode())
    return summary


def _rows_without(scores: Counter[float], block_paths: Sequence[Path]) -> Iterator[Row]:
    still_to_drop = scores.copy()
    for block in map(Block.read, block_paths):
        for score, row in block.kept:
            if still_to_drop[score]:
                still_to_drop[score] -= 1
            else:
                yield row
