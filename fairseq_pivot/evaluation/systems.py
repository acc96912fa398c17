"""The test text, and what each system makes of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_pivot.corpus.readers import read_held_out
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel, read_model
from fairseq_pivot.inference.translator import Translator
from fairseq_pivot.text.lines import read_lines
from fairseq_pivot.text.normalise import normalise

Direction = tuple[str, str]


@dataclass(frozen=True)
class Decoding:
    beam: int = 5
    device: str | None = None
    precision: str = "auto"


@dataclass(frozen=True)
class System:
    path: Path
    model: StoredModel | None  # None for a file of translations
    outputs: dict[Direction, list[str]]


@dataclass(frozen=True)
class Trial:
    languages: Sequence[str]  # source, any pivot, target
    text: dict[str, list[str]]  # of each language that the test text has
    systems: dict[str, System]

    @property
    def ends(self) -> Direction:
        return self.languages[0], self.languages[-1]


def run_trial(
    paths: Sequence[Path], test: str, languages: Sequence[str] | None, decoding: Decoding
) -> Trial:
    """Everything is read and checked before anything is translated."""
    models = {path: read_model(path) for path in paths if path.is_dir()}
    languages = languages or max(
        (model.languages for model in models.values()), key=len, default=()
    )
    if len(languages) not in (2, 3):
        raise UserError("name the source, any pivot and the target, as in --langs de,en,fr")
    ends, text = (languages[0], languages[-1]), read_held_out(test, languages)
    for path, model in models.items():
        if (model.languages[0], model.languages[-1]) != ends:
            raise UserError(f"{path} translates {'→'.join(model.languages)}, not {'→'.join(ends)}")
    files = {path: _read_output(path, len(text[ends[0]])) for path in paths if path not in models}
    systems = {}
    for name, path in zip(_names(paths), paths, strict=True):
        outputs = (
            _translate(models[path], text, decoding) if path in models else {ends: files[path]}
        )
        systems[name] = System(path, models.get(path), outputs)
    return Trial(languages, text, systems)


def _names(paths: Sequence[Path]) -> Iterator[str]:
    """As short as keeps them apart."""
    for index, path in enumerate(paths):
        is_unique = path.name and sum(other.name == path.name for other in paths) == 1
        repeats = paths[:index].count(path)
        yield path.name if is_unique else str(path) + f" ({repeats + 1})" * bool(repeats)


def _read_output(path: Path, count: int) -> list[str]:
    lines = list(map(normalise, read_lines(path)))
    if len(lines) < count or any(lines[count:]):
        hint = "; lines must end in LF" * (len(lines) == 1)
        raise UserError(f"{path} has {len(lines):,} lines, but the test text has {count:,}{hint}")
    return lines[:count]


def _translate(
    model: StoredModel, text: dict[str, list[str]], decoding: Decoding
) -> dict[Direction, list[str]]:
    """The first leg's output is the pivot that was used. The second leg reads the true one."""
    source, *pivots, target = model.languages
    translator = Translator(model, decoding.device, decoding.precision)
    found = [own[0] for own in translator.candidates(text[source], decoding.beam)]
    outputs = {(source, target): [own.text for own in found]}
    for pivot in pivots:
        outputs[source, pivot] = [own.pivot or "" for own in found]
        if pivot in text and (leg := model.between(pivot, target)):
            translator = Translator(leg, decoding.device, decoding.precision)
            outputs[pivot, target] = translator.translate(text[pivot], decoding.beam)
    return outputs
