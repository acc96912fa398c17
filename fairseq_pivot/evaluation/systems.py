"""The test text, and what each system makes of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_pivot.corpus.readers import read_held_out
from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.model_folder import StoredModel, read_model
from fairseq_pivot.inference.translator import Translation, Translator
from fairseq_pivot.text.lines import read_lines
from fairseq_pivot.text.normalise import normalise
from fairseq_pivot.triangle import Direction

_LINES_AT_ONCE = 5000  # bounds the memory of a search


@dataclass(frozen=True, kw_only=True)
class Decoding:
    beam: int = 5
    device: str | None = None
    precision: str = "auto"


@dataclass(frozen=True, kw_only=True)
class System:
    path: Path
    model: StoredModel | None  # None for a file of translations
    outputs: dict[Direction, list[str]]  # source to target comes first, then any legs


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Some systems, run on one test text."""

    languages: Sequence[str]  # source, any pivot, target; or those of one leg
    text: dict[str, list[str]]  # of each language that the test text has
    systems: dict[str, System]
    absent_language: str | None  # the source or target, if the test text allows only one leg

    @property
    def direction(self) -> Direction:
        return _end_to_end(self.languages)

    @property
    def sources(self) -> list[str]:
        return self.text[self.direction.source]

    @property
    def references(self) -> list[str]:
        return self.text[self.direction.target]


def arrows(languages: Iterable[str]) -> str:
    return "→".join(languages)


def run_experiment(
    paths: Sequence[Path], *, test: str, languages: Sequence[str], decoding: Decoding
) -> Experiment:
    """Everything is read and checked before anything is translated."""
    for path in paths:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
    models = {path: read_model(path) for path in paths if path.is_dir()}
    if not languages and models:
        languages = max((model.languages for model in models.values()), key=len)
    if len(languages) not in (2, 3):
        raise UserError("name the source, any pivot and the target, as in --langs de,en,fr")
    text = read_held_out(test, languages)
    absent_language = next((code for code in _end_to_end(languages) if code not in text), None)
    if absent_language:
        languages = list(text)
    direction, line_count = _end_to_end(languages), len(text[languages[0]])
    lack = f"{test} has no {absent_language} text" if absent_language else None
    models = {
        path: _part_for(direction, model.spelled_as(languages), path, lack)
        for path, model in models.items()
    }
    output_paths = [path for path in paths if path not in models]
    if lack and output_paths:
        raise UserError(
            f"{lack}: if {output_paths[0]} is in {direction.target}, "
            f"say so with --langs {','.join(direction)}"
        )
    files = {path: _read_output(path, line_count) for path in output_paths}

    systems = {}
    for name, path in zip(_short_names(paths), paths, strict=True):
        if path in models:
            outputs = _translate(models[path], text, decoding)
        else:
            outputs = {direction: files[path]}
        systems[name] = System(path=path, model=models.get(path), outputs=outputs)
    return Experiment(
        languages=languages, text=text, systems=systems, absent_language=absent_language
    )


def _part_for(
    direction: Direction, model: StoredModel, path: Path, lack: str | None
) -> StoredModel:
    """The model or its leg. `lack` says why no other direction can be scored."""
    if part := model.between(*direction):
        return part
    mismatch = f"{path} translates {arrows(model.languages)}, not {arrows(direction)}"
    if lack:
        raise UserError(f"{lack}, and {mismatch}")
    raise UserError(f"{mismatch}: --langs names the direction that every system is scored in")


def _end_to_end(languages: Sequence[str]) -> Direction:
    return Direction(languages[0], languages[-1])


def _short_names(paths: Sequence[Path]) -> Iterator[str]:
    """The last part of each path, or as much more as keeps them apart."""
    last_parts = [path.name for path in paths]
    for index, path in enumerate(paths):
        repeats = paths[:index].count(path)
        if path.name and last_parts.count(path.name) == 1:
            yield path.name
        else:
            yield f"{path} ({repeats + 1})" if repeats else str(path)


def _read_output(path: Path, line_count: int) -> list[str]:
    lines = [normalise(line) for line in read_lines(path)]
    if len(lines) < line_count or any(lines[line_count:]):
        hint = "; lines must end in LF" if len(lines) == 1 else ""
        raise UserError(
            f"{path} has {len(lines):,} lines, but the test text has {line_count:,}{hint}"
        )
    return lines[:line_count]


def _translate(
    model: StoredModel, text: dict[str, list[str]], decoding: Decoding
) -> dict[Direction, list[str]]:
    """The first leg's output is the pivot that was used. The second leg reads the true one."""
    source, *pivots, target = model.languages
    best = _best_translations(model, text[source], decoding)
    outputs = {Direction(source, target): [translation.text for translation in best]}
    for pivot in pivots:
        outputs[Direction(source, pivot)] = [translation.pivot or "" for translation in best]
        if pivot in text and (second_leg := model.between(pivot, target)):
            from_reference = _best_translations(second_leg, text[pivot], decoding)
            outputs[Direction(pivot, target)] = [translation.text for translation in from_reference]
    return outputs


def _best_translations(
    model: StoredModel, lines: Sequence[str], decoding: Decoding
) -> list[Translation]:
    translator = Translator(model, decoding.device, decoding.precision)
    best = []
    for start in range(0, len(lines), _LINES_AT_ONCE):
        block = lines[start : start + _LINES_AT_ONCE]
        best += [candidates[0] for candidates in translator.candidates(block, decoding.beam)]
    return best
