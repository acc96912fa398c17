"""The trained models that the user gives a run: legs, or a finished model to continue."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_pivot.corpus.prepared import Prepared
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.from_checkpoints import Sources, from_checkpoints
from fairseq_pivot.formats.model_folder import StoredModel, read_model
from fairseq_pivot.formats.prepared_data import VocabularyOrigin
from fairseq_pivot.legs.architecture import Architecture, Weights
from fairseq_pivot.plugin.train_flags import Flags
from fairseq_pivot.plugin.trained import Checkpoint
from fairseq_pivot.recipes.settings import LEG_START_FLAGS
from fairseq_pivot.text.vocabulary_files import VocabularyFiles
from fairseq_pivot.triangle import Direction

Vocabularies = tuple[VocabularyFiles, VocabularyFiles]  # of a translator's source and target


@dataclass(frozen=True, kw_only=True)
class GivenTranslator:
    path: str  # in full, of a checkpoint or a model folder
    architecture: Architecture | None  # None if it cannot be trained, as a published model
    weights: int = 0
    vocabularies: Vocabularies | None = None  # None where they are the prepared folder's
    origin: VocabularyOrigin | None = None  # of those vocabularies


@dataclass(frozen=True, kw_only=True)
class GivenModels:
    translators: Mapping[Direction, GivenTranslator] = field(default_factory=dict)
    earlier: str | None = None  # the model folder that the run continues
    earlier_model: StoredModel | None = None  # the part of it that does what the run is to do

    @property
    def vocabularies(self) -> dict[Direction, Vocabularies]:
        return {
            direction: translator.vocabularies
            for direction, translator in self.translators.items()
            if translator.vocabularies
        }

    @property
    def vocabulary_origin(self) -> VocabularyOrigin | None:
        origins = [given.origin for given in self.translators.values() if given.origin]
        return VocabularyOrigin.of_all(origins)


def read_given_models(data: Prepared, user_flags: Flags, *, goal: Direction) -> GivenModels:
    """Models that do not suit the data are refused. `goal` is what the run is to translate."""
    continued = GivenModels()
    if "finetune_from_model" in user_flags and Path(user_flags["finetune_from_model"]).is_dir():
        continued = _read_earlier(Path(user_flags["finetune_from_model"]).resolve(), data, goal)
    return replace(continued, translators={**continued.translators, **_read_legs(data, user_flags)})


def _read_earlier(folder: Path, data: Prepared, goal: Direction) -> GivenModels:
    model = read_model(folder).spelled_as(data.languages)
    earlier_model = model.between(*goal)
    if earlier_model is None:
        raise _other_direction(model, goal, str(folder))
    if all(leg.is_published for leg in earlier_model.legs):
        raise UserError(f"the {goal} model in {folder} is a published one, which cannot be trained")
    is_end_to_end = goal == data.languages.source_target
    translators = {}
    for direction in data.languages.corpora.values() if is_end_to_end else [goal]:
        if part := _single_leg(model, direction):
            translators[direction] = _described(part, str(folder))
    return GivenModels(translators=translators, earlier=str(folder), earlier_model=earlier_model)


def _read_legs(data: Prepared, user_flags: Flags) -> dict[Direction, GivenTranslator]:
    legs = data.languages.source_pivot, data.languages.pivot_target
    paths = {
        direction: Path(user_flags[flag]).resolve()
        for flag, direction in zip(LEG_START_FLAGS, legs, strict=True)
        if flag in user_flags
    }
    has_both_corpora = all(
        data.manifest.has_sentences(data.languages.corpus_for(leg)) for leg in legs
    )
    translators = {}
    for direction, path in paths.items():
        if path.is_file() and not all(map(data.has_vocabulary, direction)):
            raise UserError(
                f"{path} is a checkpoint, which holds no vocabularies, and {data.folder} lacks one "
                f"for {direction}: make a model folder with fairseq-pivot export, and name that"
            )
        if len(paths) == 1 and has_both_corpora and path.is_file():
            # It trains beside a new leg, so fairseq-train checks it, however it spells languages.
            checkpoint = Checkpoint.read(path)
            trained = checkpoint.first_leg if direction == legs[0] else checkpoint.last_leg
            translators[direction] = GivenTranslator(
                path=str(path), architecture=trained.architecture, weights=_count(trained.weights)
            )
        else:
            translators[direction] = _described(read_leg(path, direction, data), str(path))
    return translators


def read_leg(path: Path, direction: Direction, data: Prepared) -> StoredModel:
    """The one leg of a model folder or a checkpoint that translates in this direction."""
    model = read_whole(path, data, direction)
    if part := _single_leg(model, direction):
        return part
    raise _other_direction(model, direction, str(path))


def read_whole(path: Path, data: Prepared, direction: Direction | None = None) -> StoredModel:
    """`direction` is for a checkpoint of one translator that does not name its languages."""
    if path.is_dir():
        return read_model(path)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    is_one_translator = direction is not None and not Checkpoint.read(path).is_joint
    languages = direction if direction and is_one_translator else data.languages
    return from_checkpoints([path], Sources([data.folder], languages))


def _other_direction(model: StoredModel, needed: Direction, origin: str) -> UserError:
    return UserError(
        f"{origin} translates {'→'.join(model.languages)}, but the data needs a model from "
        f"{needed.source} to {needed.target} in its place"
    )


def _single_leg(model: StoredModel, direction: Direction) -> StoredModel | None:
    parts = (model.leg_alone(leg).between(*direction) for leg in model.legs)
    return next(filter(None, parts), None)


def _described(model: StoredModel, path: str) -> GivenTranslator:
    (leg,) = model.legs
    if not isinstance(leg.kind, Architecture):
        return GivenTranslator(path=path, architecture=None)
    return GivenTranslator(
        path=path,
        architecture=leg.kind,
        weights=_count(leg.weights),
        vocabularies=(leg.source, leg.target),
        origin=VocabularyOrigin(longest=model.longest, copies=model.copies),
    )


def _count(weights: Weights) -> int:
    return sum(weight.numel() for weight in weights.values())
