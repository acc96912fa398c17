"""The model folder: trained legs, with all that translating with them takes."""

import filecmp
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from fairseq_pivot.formats.manifest import FolderFormat, Manifest
from fairseq_pivot.legs.adapter import leg_for
from fairseq_pivot.legs.protocol import Leg
from fairseq_pivot.storage import write_json
from fairseq_pivot.text.vocabulary_files import VocabularyFiles


@dataclass(frozen=True, kw_only=True)
class ModelManifest(Manifest):
    legs: list[dict[str, Any]]
    longest: int
    routes: list[dict[str, Any]] = field(default_factory=list)
    copies: bool = False


MODEL_FOLDER = FolderFormat(
    manifest_name="model.json",
    manifest_type=ModelManifest,
    version=2,
    description="a finished model folder",
)


class StoredLeg(NamedTuple):
    source: VocabularyFiles
    target: VocabularyFiles
    weights: Mapping[str, Tensor]
    settings: dict[str, Any] | None  # fairseq's flags for the model; an LSTM needs none

    def network(self, device: torch.device, precision: str) -> Leg:
        weights = {name: weight.to(device) for name, weight in self.weights.items()}

        def by_fairseq() -> Leg:
            from fairseq_pivot.legs import plain

            symbols = (end.codec().symbols for end in (self.source, self.target))
            return plain.load(self.settings or {}, weights, *symbols)

        return leg_for(self.settings, weights, precision, by_fairseq)


class StoredModel(NamedTuple):
    """A route is a cascade of two legs, or one direct leg. Several are combined, cascades first."""

    routes: Sequence[Sequence[StoredLeg]]
    longest: int  # source tokens beyond which a sentence is unlike the training text
    words: Path | None  # the counts of the training text
    copies: bool  # whether it was taught to pass an unknown word through
    weights: Sequence[float] = (1.0,)  # of each route

    @property
    def languages(self) -> tuple[str, ...]:
        return self.routes[0][0].source.code, *(leg.target.code for leg in self.routes[0])

    def between(self, source: str, target: str) -> "StoredModel | None":
        """The whole model or one of its legs, whichever translates in this direction."""
        legs = [self._replace(routes=[[leg]], weights=[1]) for own in self.routes for leg in own]
        for model in (self, *legs):
            if (model.languages[0], model.languages[-1]) == (source, target):
                return model
        return None


def write_model(folder: Path, model: StoredModel, curves: Any) -> None:
    files: dict[Path, str] = {}  # the name in the folder of each file to copy
    legs: list[dict[str, Any]] = []

    def unused(name: str) -> str:
        taken = {*files.values(), *(leg["weights"] for leg in legs)}
        return unused(f"second.{name}") if name in taken else name

    def name(path: Path | None, pattern: str) -> str | None:
        if path is None:
            return None
        # The pivot may have a dictionary for each leg.
        same = next((own for own in files if filecmp.cmp(own, path, shallow=False)), path)
        return files.setdefault(same, unused(pattern))

    def describe(language: VocabularyFiles) -> dict[str, Any]:
        return {
            "language": language.code,
            "dictionary": name(language.dictionary, f"dict.{language.code}.txt"),
            "subwords": name(language.subwords, language.subwords_name()),
            "moses": language.moses,
        }

    for leg in (leg for route in model.routes for leg in route):
        weights = unused(f"{leg.source.code}-{leg.target.code}.safetensors")
        tensors = {key: tensor.float().contiguous().clone() for key, tensor in leg.weights.items()}
        (folder / weights).write_bytes(save(tensors))
        ends = {"source": describe(leg.source), "target": describe(leg.target)}
        legs.append({"weights": weights, **ends, "settings": leg.settings})
    name(model.words, "words.json")
    for path, own in files.items():
        shutil.copyfile(path, folder / own)
    write_json(folder / "curves.json", curves)
    written = ["curves.json", *files.values(), *(str(leg["weights"]) for leg in legs)]
    routes = [
        {"legs": len(route), "weight": weight}
        for route, weight in zip(model.routes, model.weights, strict=True)
    ]
    content = ModelManifest(legs=legs, routes=routes, longest=model.longest, copies=model.copies)
    MODEL_FOLDER.write(folder, content, written)


def read_model(folder: Path) -> StoredModel:
    manifest = asdict(MODEL_FOLDER.read(folder))
    if manifest["version"] == 1:
        routes = [{"legs": len(manifest["legs"]), "weight": 1}]
        manifest |= {"routes": routes, "copies": "words.json" in manifest["files"]}

    def language(entry: Mapping[str, Any]) -> VocabularyFiles:
        subwords = entry["subwords"] and folder / entry["subwords"]
        return VocabularyFiles(
            entry["language"], folder / entry["dictionary"], subwords, entry.get("moses", False)
        )

    legs = (
        StoredLeg(
            language(leg["source"]),
            language(leg["target"]),
            load_file(folder / leg["weights"]),
            leg.get("settings"),
        )
        for leg in manifest["legs"]
    )
    return StoredModel(
        [[next(legs) for _ in range(route["legs"])] for route in manifest["routes"]],
        manifest["longest"],
        folder / "words.json" if "words.json" in manifest["files"] else None,
        manifest["copies"],
        [route["weight"] for route in manifest["routes"]],
    )
