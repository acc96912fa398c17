"""What a model folder asks of every kind of leg."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from fairseq_pivot.legs.folder_files import LegFiles, ModelFolderReader, ModelFolderWriter
from fairseq_pivot.legs.protocol import DecodingLeg
from fairseq_pivot.text.vocabulary_files import VocabularyFiles


@dataclass(frozen=True, kw_only=True)
class LegKind(ABC):
    """A subclass is a kind of leg, and an instance describes one leg, without its weights.

    The fields are stored as JSON beside `name`, and checked against their types on loading.
    A kind that can be trained derives from `Architecture`, which has these three methods.
    """

    name: ClassVar[str]
    is_published: ClassVar[bool] = False

    @abstractmethod
    def store(self, leg: "StoredLeg", folder: ModelFolderWriter) -> LegFiles:
        """Write the leg's files into a model folder."""

    @abstractmethod
    def load(self, files: LegFiles, folder: ModelFolderReader) -> "StoredLeg":
        """Open what `store` wrote."""

    @abstractmethod
    def network(self, leg: "StoredLeg", device: torch.device, precision: str) -> DecodingLeg:
        """Make the leg ready to search and to score."""


class StoredLeg(NamedTuple):
    """A trained translator. Its two ends turn text into the ids of its network, and back."""

    source: VocabularyFiles
    target: VocabularyFiles
    weights: Mapping[str, Tensor]
    kind: LegKind
    folder: Path | None = None  # the network's files, for a kind that has no `weights`

    @property
    def is_published(self) -> bool:
        """Such a leg is frozen, and cannot share a search with another."""
        return self.kind.is_published

    @property
    def direction(self) -> str:
        return f"{self.source.code}-{self.target.code}"

    def named(self, source: str, target: str) -> "StoredLeg":
        """With other spellings of its languages."""
        return self._replace(
            source=self.source._replace(code=source), target=self.target._replace(code=target)
        )

    def network(self, device: torch.device, precision: str) -> DecodingLeg:
        return self.kind.network(self, device, precision)
