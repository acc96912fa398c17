"""How a model folder holds a published model."""

from dataclasses import dataclass
from typing import Annotated

import torch
from msgspec import Meta

from fairseq_pivot.legs.folder_files import LegFiles, ModelFolderReader, ModelFolderWriter
from fairseq_pivot.legs.kind import LegKind, StoredLeg
from fairseq_pivot.legs.published.network import Framing, PublishedNetwork
from fairseq_pivot.legs.published.vocabulary import PublishedVocabulary

_LONGEST_SENTENCE = 160  # tokens; these models were trained on single sentences


@dataclass(frozen=True, kw_only=True)
class Published(LegKind):
    name = "published"
    is_published = True

    origin: str  # the model's name, or that of its folder
    framing: Framing
    positions: Annotated[int, Meta(ge=1)]  # the most tokens that it can read or write

    @property
    def longest(self) -> int:
        """Source tokens, with room for the framing and for a translation three times as long."""
        return max(1, min(_LONGEST_SENTENCE, (self.positions - self.framing.size) // 3 - 4))

    def store(self, leg: StoredLeg, folder: ModelFolderWriter) -> LegFiles:
        assert leg.folder
        return LegFiles(
            weights=folder.link_folder(leg.folder, leg.direction),
            source=folder.copy_end(leg.source),
            target=folder.copy_end(leg.target),
        )

    def load(self, files: LegFiles, folder: ModelFolderReader) -> StoredLeg:
        return StoredLeg(
            source=PublishedVocabulary(*folder.end(files.source)),
            target=PublishedVocabulary(*folder.end(files.target)),
            weights={},
            kind=self,
            folder=folder.path(files.weights).absolute(),
        )

    def network(self, leg: StoredLeg, device: torch.device, precision: str) -> PublishedNetwork:
        return PublishedNetwork(leg, self.framing, self.positions, device, precision)
