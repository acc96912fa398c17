"""Filling a prepared folder, in vocabularies that are new or are a model's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_pivot.corpus.binarise import binarise, binarise_training
from fairseq_pivot.corpus.cleaning import Pairs
from fairseq_pivot.corpus.readers import Row
from fairseq_pivot.formats.manifest import checked
from fairseq_pivot.formats.model_folder import StoredModel
from fairseq_pivot.formats.prepared_data import PREPARED_DATA, PreparedManifest, held_out_text_name
from fairseq_pivot.text.codec import Codec, write_dictionary
from fairseq_pivot.triangle import Direction

Languages = tuple[str, str]


class Writer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._codecs: dict[str, Codec] = {}
        # A corpus with vocabularies of its own has a subfolder.
        self._apart: dict[Languages, tuple[Path, dict[str, Codec]]] = {}
        self._counts: dict[str, np.ndarray] = {}  # of each id, in vocabularies that are new

    def use_new(self, codecs: Mapping[str, Codec]) -> None:
        self._codecs = dict(codecs)
        self._counts = {code: np.zeros(len(own.symbols), np.int64) for code, own in codecs.items()}

    def use_those_of(self, cascade: StoredModel) -> None:
        first, second = cascade.routes[0]
        for language in (first.source, first.target, second.target):
            language.copy_to(self._folder)
            self._codecs[language.code] = language.codec()
        if not first.target.is_like(second.source):
            source, target = second.source, second.target
            (folder := self._folder / f"{source.code}-{target.code}").mkdir()
            source.copy_to(folder)
            target.copy_to(folder)
            codecs = {end.code: end.codec() for end in (source, target)}
            self._apart[source.code, target.code] = folder, codecs

    def _place(self, languages: Languages) -> tuple[Path, dict[str, Codec]]:
        return self._apart.get(languages) or (self._folder, {n: self._codecs[n] for n in languages})

    def write_training(self, pairs: Pairs, words: Sequence[Counter[str]]) -> dict[str, int]:
        """Returns the corpus's sizes."""
        source, target = binarise_training(pairs, *self._place(pairs.languages), words)
        for language, side in zip(pairs.languages, (source, target), strict=True):
            if language in self._counts:
                self._counts[language] += side.counts
        return {
            "pairs": pairs.count,
            "tokens": int(np.maximum(source.lengths, target.lengths).sum()),
            "long_source": int(np.percentile(source.lengths, 99.9)),
        }

    def write_held_out(self, split: str, languages: Languages, rows: Sequence[Row]) -> None:
        folder, codecs = self._place(languages)
        binarise(rows, folder / f"{split}.{'-'.join(languages)}", codecs)
        if rows:
            path = self._folder / held_out_text_name(split, Direction(*languages))
            path.parent.mkdir(exist_ok=True)
            path.write_bytes("".join(f"{source}\t{target}\n" for source, target in rows).encode())

    def finish(self, content: dict[str, Any]) -> None:
        """Write the new vocabularies, and then the manifest."""
        for code, counts in self._counts.items():
            codec = self._codecs[code]
            write_dictionary(self._folder / f"dict.{code}.txt", codec.symbols, counts.tolist())
            if codec.subwords:
                (self._folder / f"spm.{code}.model").write_bytes(codec.subwords)
        files = (path for path in self._folder.rglob("*") if path.is_file())
        content = content | {"subwords": any(own.subwords for own in self._codecs.values())}
        manifest = checked(content, PreparedManifest, self._folder)
        PREPARED_DATA.write(
            self._folder, manifest, (str(path.relative_to(self._folder)) for path in files)
        )
