"""The model folder: trained legs, with all that translating with them takes."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from fairseq_pivot.corpus.labels import find
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.kind_record import KindRecord
from fairseq_pivot.formats.manifest import FolderFormat, Manifest
from fairseq_pivot.formats.older_models import upgrade_model_manifest
from fairseq_pivot.legs.folder_files import LegFiles, ModelFolderReader, ModelFolderWriter
from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.legs.published.kind import Published
from fairseq_pivot.storage import read_json, write_json

WORD_COUNTS = "words.json"
_CURVES = "curves.json"


@dataclass(frozen=True, kw_only=True)
class LegEntry(LegFiles):
    kind: KindRecord


@dataclass(frozen=True, kw_only=True)
class RouteEntry:
    legs: Annotated[int, Meta(ge=1, le=2)]  # how many of the manifest's legs, taken in turn
    weight: Annotated[float, Meta(ge=0)]


@dataclass(frozen=True, kw_only=True)
class ModelManifest(Manifest):
    """`StoredModel` explains the fields."""

    legs: list[LegEntry]
    routes: Annotated[list[RouteEntry], Meta(min_length=1)]
    longest: Annotated[int, Meta(ge=1)]
    copies: bool
    end_penalty: float = 0

    def __post_init__(self) -> None:
        if sum(route.legs for route in self.routes) != len(self.legs):
            raise ValueError(f"`routes` does not add up to the {len(self.legs)} `legs`")

    def legs_by_route(self) -> list[list[LegEntry]]:
        remaining = iter(self.legs)
        return [list(itertools.islice(remaining, route.legs)) for route in self.routes]


MODEL_FOLDER = FolderFormat(
    manifest_name="model.json",
    manifest_type=ModelManifest,
    version=3,
    description="a finished model folder",
    upgrade=upgrade_model_manifest,
)


class StoredModel(NamedTuple):
    """A route is a cascade of two legs, or one direct leg. Several are combined, cascades first.

    In a cascade with one published leg, the fields after `routes` describe the other leg.
    """

    routes: Sequence[Sequence[StoredLeg]]
    longest: int  # source tokens beyond which a sentence is unlike the training text
    words: Path | None  # the counts of the training text
    copies: bool  # whether it was taught to pass an unknown word through
    weights: Sequence[float] = (1.0,)  # of each route
    end_penalty: float = 0  # nats that the search takes off the end of a target sentence

    @classmethod
    def of_published(cls, leg: StoredLeg) -> "StoredModel":
        assert isinstance(leg.kind, Published)
        return cls([[leg]], longest=leg.kind.longest, words=None, copies=False)

    @property
    def has_published_leg(self) -> bool:
        return any(leg.is_published for leg in self.legs)

    @property
    def legs(self) -> list[StoredLeg]:
        return [leg for route in self.routes for leg in route]

    @property
    def languages(self) -> tuple[str, ...]:
        """The source, the pivot if the first route has one, and the target."""
        first_route = self.routes[0]
        return first_route[0].source.code, *(leg.target.code for leg in first_route)

    def leg_alone(self, leg: StoredLeg) -> "StoredModel":
        if leg.is_published:
            return StoredModel.of_published(leg)
        has_end_penalty = leg.target.code == self.languages[-1] or self.has_published_leg
        end_penalty = self.end_penalty if has_end_penalty else 0
        return self._replace(routes=[[leg]], weights=[1], end_penalty=end_penalty)

    def between(self, source: str, target: str) -> "StoredModel | None":
        """The whole model or one of its legs, whichever translates in this direction.

        Any spelling of the languages will do, and the result has the one that was asked for.
        """
        parts = [self] if len(self.legs) > 1 else []
        for part in (*parts, *map(self.leg_alone, self.legs)):
            reads, *_, writes = part.languages
            if (self.spelling_of(source), self.spelling_of(target)) == (reads, writes):
                return part._with_codes({reads: source, writes: target})
        return None

    def part_named(self, direction: str) -> "StoredModel":
        """What `--direction es-en` means. A code may itself hold a hyphen."""
        for hyphen in re.finditer("-", direction):
            if part := self.between(direction[: hyphen.start()], direction[hyphen.end() :]):
                return part
        whole = f"{self.languages[0]}-{self.languages[-1]}"
        offered = dict.fromkeys([whole, *(leg.direction for leg in self.legs)])
        raise UserError(f"the model has no direction {direction}, only {', '.join(offered)}")

    def spelling_of(self, language: str) -> str | None:
        """The model's own code for a language, such as `en` for `eng_Latn`, if it has it."""
        codes = dict.fromkeys(end.code for leg in self.legs for end in (leg.source, leg.target))
        if language in codes:
            return language
        fitting = [code for code in codes if find((language,), (code,)) == (0,)]
        return fitting[0] if len(fitting) == 1 else None

    def spelled_as(self, languages: Sequence[str]) -> "StoredModel":
        """With these codes in place of its other spellings of the same languages."""
        own_codes = {language: self.spelling_of(language) for language in languages}
        return self._with_codes(
            {own: language for language, own in own_codes.items() if own and own not in languages}
        )

    def _with_codes(self, new_codes: Mapping[str, str]) -> "StoredModel":
        def renamed(leg: StoredLeg) -> StoredLeg:
            source, target = leg.source.code, leg.target.code
            return leg.named(new_codes.get(source, source), new_codes.get(target, target))

        return self._replace(routes=[list(map(renamed, route)) for route in self.routes])


def joined(first: StoredModel, second: StoredModel) -> StoredModel:
    """The cascade of two models of one leg each. The pivot is spelled as the first has it."""
    pivot, target = first.languages[-1], second.languages[-1]
    second_part = second.between(pivot, target)
    if len(first.legs) > 1 or len(second.legs) > 1 or second_part is None:
        routes = ", ".join("→".join(model.languages) for model in (first, second))
        raise UserError(f"the models translate {routes}: give one leg, or two in order")
    trained = [model for model in (first, second) if not model.has_published_leg] or [first]
    return StoredModel(
        routes=[[*first.legs, *second_part.legs]],
        longest=min(model.longest for model in trained),
        words=trained[0].words,
        copies=all(model.copies for model in trained),
        end_penalty=trained[-1].end_penalty,
    )


def write_model(folder: Path, model: StoredModel, curves: Any) -> None:
    writer = ModelFolderWriter(folder)
    legs = [
        LegEntry(kind=KindRecord.of(leg.kind), **vars(leg.kind.store(leg, writer)))
        for leg in model.legs
    ]
    if model.words:
        writer.copy(model.words, WORD_COUNTS)
    write_json(writer.new_path(_CURVES), curves)
    routes = [
        RouteEntry(legs=len(route), weight=float(weight))
        for route, weight in zip(model.routes, model.weights, strict=True)
    ]
    manifest = ModelManifest(
        legs=legs,
        routes=routes,
        longest=model.longest,
        copies=model.copies,
        end_penalty=model.end_penalty,
    )
    MODEL_FOLDER.write(folder, manifest, writer.written_files())


def read_curves(folders: Sequence[Path]) -> dict[str, Any]:
    """The learning curves of several models, for one that is made of them."""
    return {
        f"{folder.resolve().name} {stage}": stage_curves
        for folder in folders
        for stage, stage_curves in read_json(folder / _CURVES).items()
    }


def read_model(folder: Path) -> StoredModel:
    manifest, manifest_path = MODEL_FOLDER.read(folder), folder / MODEL_FOLDER.manifest_name
    reader = ModelFolderReader(manifest_path, manifest.files)
    routes = [
        [entry.kind.checked(manifest_path).load(entry, reader) for entry in route]
        for route in manifest.legs_by_route()
    ]
    return StoredModel(
        routes=routes,
        longest=manifest.longest,
        words=folder / WORD_COUNTS if WORD_COUNTS in manifest.files else None,
        copies=manifest.copies,
        weights=[route.weight for route in manifest.routes],
        end_penalty=manifest.end_penalty,
    )
