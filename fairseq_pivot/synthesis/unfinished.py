"""The folder `PREFIX.unfinished`: which job it is for, and the blocks translated so far."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fairseq_pivot.corpus.rows import Row
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.manifest import Manifest, checked
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.storage import checksum, read_json, refuse_newer, write_json
from fairseq_pivot.synthesis import SynthesisSettings

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Block:
    kept: list[tuple[float, Row]]  # each with the mean score of its translations
    dropped: dict[str, int]  # by reason

    def write(self, path: Path) -> None:
        write_json(path, vars(self))

    @staticmethod
    def read(path: Path) -> "Block":
        return checked(read_json(path), Block, path)


def claim(
    folder: Path,
    models: Sequence[StoredModel],
    data_checksums: Mapping[str, str],
    settings: SynthesisSettings,
) -> None:
    """Record the job in a new folder, and refuse a folder that holds another job's blocks."""
    job = {"data": data_checksums, "model": _checksum_of_weights(models), **asdict(settings)}
    job["shard"] = list(settings.shard)  # as JSON gives it back
    path = folder / "job.json"
    if not path.exists():
        write_json(path, {"version": _VERSION, **job})
        return
    begun = read_json(path)
    refuse_newer(path, checked(begun, Manifest, path).version, _VERSION)
    if changed := [key for key, value in job.items() if begun.get(key) != value]:
        raise UserError(
            f"{folder} was begun with another {' and '.join(changed)}: repeat the first command "
            "to continue it, or remove it"
        )


def _checksum_of_weights(models: Sequence[StoredModel]) -> str:
    digest = hashlib.sha256(repr(list(models[0].weights)).encode())
    for leg in itertools.chain.from_iterable(model.legs for model in models):
        for name in sorted(leg.weights):
            digest.update(leg.weights[name].float().contiguous().numpy().data)
        if leg.folder:
            checksums = [checksum(path) for path in sorted(leg.folder.iterdir())]
            digest.update(repr((leg.kind, checksums)).encode())
    return digest.hexdigest()
