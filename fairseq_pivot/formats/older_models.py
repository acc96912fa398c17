"""Reading the checkpoints and model folders of versions 1 and 2, which name no kinds of leg."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.kind_record import KindRecord
from fairseq_pivot.formats.manifest import Manifest, checked
from fairseq_pivot.legs.folder_files import LegFiles, ModelFolderReader
from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.legs.registry import stock_architecture
from fairseq_pivot.legs.stock import Stock
from fairseq_pivot.legs.transformer import Transformer


@dataclass(frozen=True, kw_only=True)
class _Leg(LegFiles):
    settings: dict[str, Any] | None = None  # an LSTM has none, and version 1 has only LSTMs


@dataclass(frozen=True, kw_only=True)
class _ModelManifest(Manifest):
    legs: list[_Leg]


def upgrade_model_manifest(content: dict[str, Any], path: Path) -> dict[str, Any]:
    manifest = checked(content, _ModelManifest, path)
    if manifest.version == 1:
        one_route = [{"legs": len(manifest.legs), "weight": 1}]
        content = content | {"routes": one_route, "copies": "words.json" in manifest.files}
    folder = ModelFolderReader(path, manifest.files)
    legs = [
        msgspec.to_builtins(leg) | {"kind": msgspec.to_builtins(_kind_of(leg, folder))}
        for leg in manifest.legs
    ]
    return content | {"legs": legs}


def _kind_of(leg: _Leg, folder: ModelFolderReader) -> KindRecord:
    if leg.settings is not None:
        kind = Transformer if leg.settings.get("arch") == "transformer" else Stock
        return KindRecord(name=kind.name, fields={"settings": leg.settings})
    try:
        return KindRecord.of(Lstm.of_weights(folder.tensors(leg.weights)))
    except KeyError as error:
        raise UserError(
            f"{folder.path(leg.weights)} is not an LSTM, and the manifest has no settings for it"
        ) from error


def upgrade_leg_shape(shape: dict[str, Any]) -> KindRecord:
    """One item of a checkpoint's `leg_shapes`: an LSTM's sizes, or {"fairseq": flags}."""
    if "fairseq" in shape:
        return KindRecord.of(stock_architecture(shape["fairseq"]))
    return KindRecord(name=Lstm.name, fields=shape | {"dropout": shape.get("dropout") or 0})
