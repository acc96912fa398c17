"""`fairseq-pivot synthesize`: translate a corpus block by block, then join what is kept."""

import contextlib
import hashlib
import itertools
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from fairseq_pivot.corpus.cleaning import kept_and_dropped, usual_ratio
from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.corpus.readers import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.inference.translator import Translator
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.storage import locked, read_json, refuse_newer, staged, write_json
from fairseq_pivot.synthesis import METHODS
from fairseq_pivot.synthesis.faults import copies_words, fault, lowest
from fairseq_pivot.text.spans import MASK

_BLOCK = 2000  # pairs; an interruption loses at most one block
_VERSION = 1


@dataclass(frozen=True)
class Request:
    method: str
    beam: int = 5
    sample: int | None = None  # draw each token from this many of the likeliest, or 0 for all
    seed: int = 1
    shard: tuple[int, int] = (0, 1)
    precision: str = "auto"


def synthesize(
    model: StoredModel,
    data: Prepared,
    request: Request,
    out: Path,
    drop_worst: float = 0,
    device: str | None = None,
) -> str:
    """Write `out.LANGUAGE` for all three languages, and say what was kept and dropped."""
    method, languages = METHODS[request.method], data.languages
    read, written = languages[method.read], languages[method.written]
    (other,) = set(languages) - {read, written}
    if not (own := model.between(read, written)):
        raise UserError(
            f"--method {request.method} needs a model from {read} to {written}: train one with "
            f"--direction {read}-{written}" + ", or name any cascade" * (request.method == "target")
        )
    if not 0 <= drop_worst < 1:
        raise UserError("--drop-worst is a share, from 0 to below 1")
    translator = Translator(own, device, request.precision)
    options = SearchOptions(request.beam)
    if request.sample is not None:
        options = SearchOptions(1, sampling=True, sampling_topk=request.sample)
    translator.search([], options)  # so that bad options are refused before anything is written

    work = Path(f"{out}.unfinished")
    paths = [Path(f"{out}.{language}") for language in (read, other, written)]
    if not work.exists() and (there := next(filter(Path.exists, paths), None)):
        raise UserError(f"{there} exists already: choose another --out, or remove it")
    with locked(work, f"another run is writing {out} now"):
        job = {"data": data.manifest.files, "model": _digest(own), **asdict(request)}
        _claim(work, job | {"shard": list(request.shard)})
        starts = _starts(data.manifest.train[method.corpus].pairs, *request.shard)
        blocks = [work / f"{start}.json" for start in starts]
        for start, block in zip(
            tqdm(starts, f"{read}-{written}", unit="block", leave=False, disable=None),
            blocks,
            strict=True,
        ):
            if not block.exists():
                rows = data.rows("train", (read, other), slice(start, start + _BLOCK))
                torch.manual_seed(hash((request.seed, start)) % 2**32)
                write_json(block, _translate(translator, rows, options))
        summary = _join(blocks, paths, drop_worst)
        shutil.rmtree(work)
    return summary


def _digest(model: StoredModel) -> str:
    digest = hashlib.sha256(repr(list(model.weights)).encode())
    for leg in itertools.chain.from_iterable(model.routes):
        for name in sorted(leg.weights):
            digest.update(leg.weights[name].float().contiguous().numpy().data)
    return digest.hexdigest()


def _claim(work: Path, job: dict[str, Any]) -> None:
    path = work / "job.json"
    if not path.exists():
        return write_json(path, {"version": _VERSION, **job})
    begun = read_json(path)
    refuse_newer(path, begun["version"], _VERSION)
    if changed := [key for key, value in job.items() if begun[key] != value]:
        raise UserError(
            f"{work} was begun with another {' and '.join(changed)}: repeat the first command to "
            "continue it, or remove it"
        )
    return None


def _starts(pairs: int, shard: int, shards: int) -> range:
    """Shards take whole blocks, so that together they do exactly what one run would."""
    starts = range(0, pairs, _BLOCK)
    return starts[len(starts) * shard // shards : len(starts) * (shard + 1) // shards]


def _translate(
    translator: Translator, rows: Sequence[Row], options: SearchOptions
) -> dict[str, Any]:
    usable = [
        (row, parts)
        for row in rows
        if MASK not in "".join(row) and not copies_words(parts := translator.segments(row[0]))
    ]
    found = [own[0] for own in translator.search([parts for _, parts in usable], options)]
    triples = [(*row, own.text) for (row, _), own in zip(usable, found, strict=True)]
    usual = usual_ratio([(text, translation) for text, _, translation in triples])
    kept, dropped = [], Counter({"with unknown words": len(rows) - len(usable)})
    for triple, own in zip(triples, found, strict=True):
        if why := fault(triple[0], own.text, usual):
            dropped[why] += 1
        else:
            kept.append((round(own.score, 3), triple))
    return {"kept": kept, "dropped": dropped}


def _join(blocks: Sequence[Path], paths: Sequence[Path], drop_worst: float) -> str:
    scores: Counter[float] = Counter()
    dropped: Counter[str] = Counter()
    for block in map(read_json, blocks):
        scores.update(score for score, _ in block["kept"])
        dropped.update(block["dropped"])
    total, worst = scores.total() + dropped.total(), lowest(scores, drop_worst)
    dropped["with the lowest scores"] = worst.total()
    with contextlib.ExitStack() as stack:
        partials = [stack.enter_context(staged(path)) for path in paths]
        files = [stack.enter_context(partial.open("wb")) for partial in partials]
        for triple in _kept(blocks, worst):
            for file, text in zip(files, triple, strict=True):
                file.write(f"{text}\n".encode())
    return kept_and_dropped(total - dropped.total(), dropped)


def _kept(blocks: Sequence[Path], worst: Counter[float]) -> Iterator[Row]:
    for block in map(read_json, blocks):
        for score, triple in block["kept"]:
            if worst[score]:
                worst[score] -= 1
            else:
                yield triple
