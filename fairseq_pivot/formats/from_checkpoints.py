"""A stored model from checkpoints and the data that they were trained on, or from folders."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import STAMP_NAMES
from fairseq_pivot.formats.model_folder import WORD_COUNTS, StoredModel, joined, read_model
from fairseq_pivot.formats.prepared_data import (
    COPYING_SPLIT,
    CORPUS_ENDINGS,
    PREPARED_DATA,
    corpus_folder,
    read_unchecked,
)
from fairseq_pivot.legs.architecture import load_weights
from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.plugin.leg_model import LegModel
from fairseq_pivot.plugin.trained import Checkpoint, TrainedLeg, implied_languages
from fairseq_pivot.text.vocabulary_files import VocabularyFiles

_FIRST, _SECOND = 0, 1  # a leg's place in the cascade
_LONGEST_BY_DEFAULT = 100  # tokens in a sentence, where the training data does not say
_LONGEST_AT_LEAST = 30
# A Transformer's encoder layer remakes these from its other weights on loading.
_DUPLICATE_WEIGHT = re.compile(r"encoder\.layers\.\d+\.(in_proj|out_proj|fc\d)_(weight|bias)")


@dataclass(frozen=True)
class Sources:
    """What checkpoints do not hold. Of two folders or subword models, each leg takes its own."""

    data: Sequence[Path] = ()
    languages: Sequence[str] = ()
    subwords: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    moses: Sequence[str] = ()  # languages; `en=2` stands for the second leg's en alone


def from_checkpoints(paths: Sequence[Path], sources: Sources) -> StoredModel:
    """A joint checkpoint, a single translator, or two that give a leg each.

    A model folder may stand for any checkpoint.
    """
    if len(paths) > 2 or len(sources.data) > 2:
        raise UserError("give one leg, or two in order, with at most one --data folder for each")
    for path in itertools.chain(paths, sources.data, *sources.subwords.values()):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
    if any(path.is_dir() for path in paths):
        if len(paths) == 1:
            return read_model(paths[0])
        model = joined(_one_leg(paths[0], _FIRST, sources), _one_leg(paths[1], _SECOND, sources))
        _refuse_mismatches(model.routes[0], sources)
        return model

    opened = [Checkpoint.read(path) for path in paths]
    first, last = opened[0], opened[-1]
    legs = [_stored_leg(first, _FIRST, sources)]
    if len(opened) == 2 or last.is_joint:
        legs.append(_stored_leg(last, _SECOND, sources))
    _refuse_mismatches(legs, sources)
    return _with_facts_of_data(legs, opened)


def _one_leg(path: Path, place: int, sources: Sources) -> StoredModel:
    """Of a cascade, the leg that stands in this place."""
    if path.is_dir():
        model = read_model(path)
        return model.leg_alone(model.routes[0][0 if place == _FIRST else -1])
    checkpoint = Checkpoint.read(path)
    return _with_facts_of_data([_stored_leg(checkpoint, place, sources)], [checkpoint])


def _with_facts_of_data(
    legs: Sequence[StoredLeg], checkpoints: Sequence[Checkpoint]
) -> StoredModel:
    first, last = checkpoints[0], checkpoints[-1]
    data = legs[0].source.dictionary.parent
    if data.name == legs[0].direction and PREPARED_DATA.is_in(data.parent):
        data = data.parent  # the corpus has vocabularies of its own, in a subfolder
    if not PREPARED_DATA.is_in(data):
        return StoredModel([legs], longest=_LONGEST_BY_DEFAULT, words=None, copies=False)
    manifest = PREPARED_DATA.read(data, unchecked=CORPUS_ENDINGS)
    longest = max(_LONGEST_AT_LEAST, manifest.long_sentence)
    has_only_synthetic_pairs = not manifest.train  # which always come with that split
    data_teaches_copying = has_only_synthetic_pairs or any(
        Path(name).name.startswith(COPYING_SPLIT) for name in manifest.files
    )
    if manifest.like:  # the legs were trained before this folder was made
        longest, data_teaches_copying = max(longest, manifest.like.longest), manifest.like.copies
    elif first.task_flags.get("freeze_leg") or last.task_flags.get("freeze_leg"):
        data_teaches_copying = False  # nothing says what the frozen leg was trained on
    # fairseq's own tasks do not read the split that teaches it.
    copies = data_teaches_copying and first.is_of_plugin_task and last.is_of_plugin_task
    return StoredModel([legs], longest=longest, words=data / WORD_COUNTS, copies=copies)


def _refuse_mismatches(legs: Sequence[StoredLeg], sources: Sources) -> None:
    route = ", ".join(f"{leg.source.code}→{leg.target.code}" for leg in legs)
    if len(legs) == 2 and legs[_FIRST].target.code != legs[_SECOND].source.code:
        raise UserError(f"the checkpoints translate {route}: give one leg, or two in order")
    languages = {end.code for leg in legs for end in (leg.source, leg.target)}
    named_by_flag = {
        "--subwords": set(sources.subwords),
        "--moses": {re.sub("=[12]$", "", name) for name in sources.moses},
    }
    for flag, named in named_by_flag.items():
        if unused := sorted(named - languages):
            raise UserError(f"{flag} names {', '.join(unused)}, but the model translates {route}")


def _stored_leg(checkpoint: Checkpoint, place: int, sources: Sources) -> StoredLeg:
    data = _for_place(sources.data, place) or _data_named_by(checkpoint, place)
    languages = _languages(checkpoint, place, data, sources.languages)
    folder = corpus_folder(data, languages)
    source, target = (_vocabulary(code, folder, place, sources) for code in languages)
    leg = checkpoint.first_leg if place == _FIRST else checkpoint.last_leg
    return _through_modules(leg, source, target)


def _through_modules(
    leg: TrainedLeg, source: VocabularyFiles, target: VocabularyFiles
) -> StoredLeg:
    """Loading checks that the weights fit, and brings an older fairseq's up to date."""
    source_symbols, target_symbols = source.codec().symbols, target.codec().symbols
    leg.refuse_other_symbols((source.code, target.code), source_symbols, target_symbols)
    model = LegModel(leg.architecture, source_symbols, target_symbols, precision="float32")
    leg.architecture.refuse_lost_edits(model.definition, leg.weights, leg.origin)
    load_weights(model, leg.weights, leg.origin)
    weights = {
        name: weight
        for name, weight in model.state_dict().items()
        if name not in STAMP_NAMES and not _DUPLICATE_WEIGHT.fullmatch(name)
    }
    return StoredLeg(source, target, weights, leg.architecture)


def _languages(
    checkpoint: Checkpoint, place: int, data: Path, given: Sequence[str]
) -> tuple[str, str]:
    """Those that the checkpoint names for a leg, or else those of `--langs` or of its data."""
    ends = ["source", "pivot", "target"][place : place + 2]
    if not checkpoint.is_joint:
        ends = ["source", "target"]
    source, target = (checkpoint.task_flags.get(f"{end}_lang") for end in ends)
    if source and target:
        return source, target

    otherwise: Sequence[str] = given[place : place + 2]
    if not otherwise and checkpoint.is_of_plugin_task:
        otherwise = [getattr(read_unchecked(data).languages, end) for end in ends]
    elif not otherwise:
        otherwise = implied_languages(data) or ()
    if len(otherwise) < 2:
        raise UserError(f"{checkpoint.path} does not name its languages: give them with --langs")
    return source or otherwise[0], target or otherwise[1]


def _data_named_by(checkpoint: Checkpoint, place: int) -> Path:
    """Published models name a folder that is gone, and have their dictionaries beside them."""
    leg_flag = "source_pivot_data" if place == _FIRST else "pivot_target_data"
    named = checkpoint.task_flags.get(leg_flag) or checkpoint.task_flags.get("data")
    if named and any(Path(named).glob("dict.*.txt")):
        return Path(named)
    return checkpoint.path.parent


def _for_place(paths: Sequence[Path], place: int) -> Path | None:
    """A single path serves both legs."""
    if not paths:
        return None
    return paths[0] if place == _FIRST else paths[-1]


def _vocabulary(code: str, folder: Path, place: int, sources: Sources) -> VocabularyFiles:
    in_folder = VocabularyFiles.in_folder(folder, code)
    if not in_folder.dictionary.is_file():
        raise UserError(
            f"{in_folder.dictionary} does not exist: name the training data's folder with --data"
        )
    files = in_folder._replace(
        subwords=_for_place(sources.subwords.get(code, ()), place) or in_folder.subwords,
        moses=in_folder.moses or code in sources.moses or f"{code}={place + 1}" in sources.moses,
    )
    if files.subwords:
        files.check_subwords()
    elif files.codec().tool:
        raise UserError(f"{files.dictionary} holds subwords: add --subwords {code}=THEIR_MODEL")
    return files
