"""The model folder: trained legs, with all that translating with them takes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from fairseq_pivot.formats.kind_record import KindRecord
from fairseq_pivot.formats.manifest import FolderFormat, Manifest
from fairseq_pivot.formats.older_models import upgrade_model_manifest
from fairseq_pivot.legs.folder_files import LegFiles, ModelFolderReader, ModelFolderWriter
from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.storage import write_json

WORD_COUNTS = "words.json"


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
    """A route is a cascade of two legs, or one direct leg. Several are combined, cascades first."""

    routes: Sequence[Sequence[StoredLeg]]
    longest: int  # source tokens beyond which a sentence is unlike the training text
    words: Path | None  # the counts of the training text
    copies: bool  # whether it was taught to pass an unknown word through
    weights: Sequence[float] = (1.0,)  # of each route
    end_penalty: float = 0  # nats that the search takes off the end of a target sentence

    @property
    def legs(self) -> list[StoredLeg]:
        return [leg for route in self.routes for leg in route]

    @property
    def languages(self) -> tuple[str, ...]:
        """The source, the pivot if the first route has one, and the target."""
        first_route = self.routes[0]
        return first_route[0].source.code, *(leg.target.code for leg in first_route)

    def between(self, source: str, target: str) -> "StoredModel | None":
        """The whole model or one of its legs, whichever translates in this direction."""
        end_penalty = self.end_penalty if target == self.languages[-1] else 0
        single_legs = [
            self._replace(routes=[[leg]], weights=[1], end_penalty=end_penalty) for leg in self.legs
        ]
        for model in (self, *single_legs):
            if (model.languages[0], model.languages[-1]) == (source, target):
                return model
        return None


def write_model(folder: Path, model: StoredModel, curves: Any) -> None:
    writer = ModelFolderWriter(folder)
    legs = [
        LegEntry(kind=KindRecord.of(leg.kind), **vars(leg.kind.store(leg, writer)))
        for leg in model.legs
    ]
    if model.words:
        writer.copy(model.words, WORD_COUNTS)
    write_json(writer.new_path("curves.json"), curves)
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
