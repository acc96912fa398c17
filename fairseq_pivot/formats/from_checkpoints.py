"""A stored model from checkpoints and the data that they were trained on."""

import itertools
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import check_leg, config_of, load_weights, read_checkpoint
from fairseq_pivot.formats.model_folder import StoredLeg, StoredModel
from fairseq_pivot.formats.prepared_data import COPYING_SPLIT, PREPARED_DATA, corpus_folder
from fairseq_pivot.legs import plain
from fairseq_pivot.plugin import architectures
from fairseq_pivot.plugin.corpora import LEGS
from fairseq_pivot.plugin.trained import Trained, implied_languages, legs_in
from fairseq_pivot.text.vocabulary_files import VocabularyFiles

_LONGEST = 100  # where the training data does not say
_COPIES = re.compile(r"\.(in_proj|out_proj|fc\d)_(weight|bias)$")  # fairseq remakes them on loading


@dataclass(frozen=True)
class Sources:
    """What checkpoints do not hold. Of two folders or subword models, each leg takes its own."""

    data: Sequence[Path] = ()
    languages: Sequence[str] = ()
    subwords: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    moses: Sequence[str] = ()  # languages; `en=2` stands for the second leg's en alone


def from_checkpoints(checkpoints: Sequence[Path], sources: Sources) -> StoredModel:
    """A joint checkpoint, a single translator, or two checkpoints that give a leg each."""
    if len(checkpoints) > 2 or len(sources.data) > 2:
        raise UserError("give one leg, or two in order, with at most one --data folder for each")
    found = [list(_legs(path, place, sources)) for place, path in enumerate(checkpoints)]
    legs = [found[0][0], found[1][-1]] if found[1:] else found[0]
    route = ", ".join(f"{leg.source.code}→{leg.target.code}" for leg in legs)
    if any(a.target.code != b.source.code for a, b in itertools.pairwise(legs)):
        raise UserError(f"the checkpoints translate {route}: give one leg, or two in order")
    codes = {end.code for leg in legs for end in (leg.source, leg.target)}
    tokenised = (re.sub("=[12]$", "", name) for name in sources.moses)
    for flag, named in (("--subwords", sources.subwords), ("--moses", tokenised)):
        if unused := set(named) - codes:
            raise UserError(f"{flag} names {', '.join(unused)}, but the model translates {route}")

    prepared = legs[0].source.dictionary.parent
    if not (prepared / PREPARED_DATA.manifest_name).exists():
        return StoredModel([legs], _LONGEST, None, copies=False)
    manifest = PREPARED_DATA.read(prepared, unchecked=(".bin", ".idx"))
    longest = max(30, *(corpus.long_source for corpus in manifest.train.values()))
    taught = any(name.startswith(COPYING_SPLIT) for name in manifest.files)
    if like := manifest.like:  # the legs had a life before this folder
        longest, taught = max(longest, like.longest), like.copies
    return StoredModel([legs], longest, prepared / "words.json", copies=taught)


def halves_fit(first: Path, second: Path) -> bool:
    """Whether the decoder of `second`'s last leg can read the encoder of `first`'s first leg."""
    encoder = legs_in(read_checkpoint(str(first)), str(first))[0]
    decoder = legs_in(read_checkpoint(str(second)), str(second))[-1]
    return architectures.of_parts(encoder.architecture, decoder.architecture) is not None


def _legs(path: Path, first_place: int, sources: Sources) -> Iterator[StoredLeg]:
    state = read_checkpoint(str(path))
    task, legs = config_of(state, "task"), legs_in(state, str(path))
    places = range(2) if legs[1:] else [first_place]
    folders = [_own(sources.data, place) or _trained_on(task, place, path) for place in places]
    codes = _codes(task, places, folders[0], sources.languages)
    if None in codes:
        raise UserError(f"{path} does not name its languages: give them with --langs")
    pairs = itertools.pairwise(codes)
    for leg, place, folder, pair in zip(legs, places, folders, pairs, strict=True):
        source, target = (_language(c, corpus_folder(folder, pair), place, sources) for c in pair)
        yield _stored(leg, str(path), source, target)


def _codes(
    task: Mapping[str, Any], places: Sequence[int], folder: Path, given: Sequence[str]
) -> list[Any]:
    """The languages that a checkpoint names, or else those of the flag or of its data."""
    step = 3 - len(places)
    codes = [task.get(f"{end}_lang") for end in ("source", "pivot", "target")[::step]]
    known: Sequence[str] = given[places[0] : places[-1] + 2]
    if None in codes and not known:
        if str(task.get("_name")).startswith("pivot_"):
            known = PREPARED_DATA.read(folder, unchecked=("",)).languages[::step]
        else:
            known = implied_languages(folder) or ()
    return [code or own for code, own in itertools.zip_longest(codes, known)]


def _trained_on(task: Mapping[str, Any], place: int, path: Path) -> Path:
    """The data that a checkpoint names. Published models have their dictionaries beside them."""
    named = task.get(f"{LEGS[place]}_data") or task.get("data")
    return Path(named) if named and any(Path(named).glob("dict.*.txt")) else path.parent


def _own(paths: Sequence[Path], place: int) -> Path | None:
    return paths[min(place, len(paths) - 1)] if paths else None


def _stored(
    leg: Trained, origin: str, source: VocabularyFiles, target: VocabularyFiles
) -> StoredLeg:
    symbols = [end.codec().symbols for end in (source, target)]
    check_leg(leg.weights, origin, *zip((source.code, target.code), symbols, strict=True))
    weights, settings = {k: v for k, v in leg.weights.items() if "." in k}, None
    if "fairseq" in leg.architecture:  # loading brings an older fairseq's weights up to date
        arguments = Namespace(**leg.architecture["fairseq"])
        model = plain.build(arguments, *symbols)
        load_weights(model, weights, origin)
        weights = {k: v for k, v in model.state_dict().items() if not _COPIES.search(k)}
        settings = architectures.completed(vars(arguments))
    return StoredLeg(source, target, weights, settings)


def _language(code: str, folder: Path, place: int, sources: Sources) -> VocabularyFiles:
    beside = VocabularyFiles.in_folder(folder, code)
    if not beside.dictionary.is_file():
        raise UserError(
            f"{beside.dictionary} does not exist: name the training data's folder with --data"
        )
    subwords = _own(sources.subwords.get(code, ()), place) or beside.subwords
    moses = beside.moses or code in sources.moses or f"{code}={place + 1}" in sources.moses
    language = beside._replace(subwords=subwords, moses=moses)
    if subwords:
        language.check_subwords()
    elif language.codec().tool:
        raise UserError(f"{language.dictionary} holds subwords: add --subwords {code}=THEIR_MODEL")
    return language
