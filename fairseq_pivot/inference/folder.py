"""The model folder: one or two legs, with all that translating with them takes."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file, save
from torch import Tensor

from fairseq_pivot.storage import MODEL, write_json
from fairseq_pivot.text.codec import Codec, read_dictionary


class Language(NamedTuple):
    """One end of a leg."""

    code: str
    dictionary: Path
    subwords: Path | None

    def codec(self) -> Codec:
        return Codec(
            read_dictionary(self.dictionary), self.subwords.read_bytes() if self.subwords else None
        )


class StoredLeg(NamedTuple):
    source: Language
    target: Language
    weights: Mapping[str, Tensor]


class StoredModel(NamedTuple):
    legs: Sequence[StoredLeg]
    longest: int  # source tokens beyond which a sentence is unlike the training text


def write_model(folder: Path, model: StoredModel, curves: Any, words: Path | None) -> None:
    files: dict[Path, str] = {}  # the name in the folder of each file to copy

    def name(path: Path | None, pattern: str) -> str | None:
        if path is not None and path not in files:
            # The pivot may have a dictionary for each leg.
            files[path] = f"second.{pattern}" if pattern in files.values() else pattern
        return None if path is None else files[path]

    def describe(language: Language) -> dict[str, str | None]:
        return {
            "language": language.code,
            "dictionary": name(language.dictionary, f"dict.{language.code}.txt"),
            "subwords": name(language.subwords, f"spm.{language.code}.model"),
        }

    legs = []
    for leg in model.legs:
        weights = f"{leg.source.code}-{leg.target.code}.safetensors"
        tensors = {key: tensor.float().contiguous().clone() for key, tensor in leg.weights.items()}
        (folder / weights).write_bytes(save(tensors))
        legs.append(
            {"weights": weights, "source": describe(leg.source), "target": describe(leg.target)}
        )
    name(words, "words.json")
    for path, own in files.items():
        shutil.copyfile(path, folder / own)
    write_json(folder / "curves.json", curves)
    written = ["curves.json", *files.values(), *(str(leg["weights"]) for leg in legs)]
    MODEL.write(folder, {"legs": legs, "longest": model.longest}, written)


def read_model(folder: Path, device: str) -> StoredModel:
    manifest = MODEL.read(folder)

    def language(entry: Mapping[str, Any]) -> Language:
        subwords = entry["subwords"] and folder / entry["subwords"]
        return Language(entry["language"], folder / entry["dictionary"], subwords)

    legs = [
        StoredLeg(
            language(leg["source"]),
            language(leg["target"]),
            load_file(folder / leg["weights"], device),
        )
        for leg in manifest["legs"]
    ]
    return StoredModel(legs, manifest["longest"])
