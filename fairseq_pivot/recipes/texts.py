"""How much text of each kind a run has, and how much of the monolingual text it translates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fairseq_pivot.formats.prepared_data import PreparedManifest
from fairseq_pivot.recipes.settings import TextSize
from fairseq_pivot.triangle import CorpusName, Direction

_MONOLINGUAL_LINES_FOR_A_PAIR = 2
_MONOLINGUAL_LINES_WITHOUT_PAIRS = 200_000
# Source text teaches a model only what its teacher knows, so it gets less than other text.
_SOURCE_TEXT_WEIGHT = 1 / 4
_USUAL_TOKENS_IN_A_PAIR = 25  # where there is no corpus to go by


@dataclass(frozen=True, kw_only=True)
class Texts:
    manifest: PreparedManifest
    user_pairs: Mapping[CorpusName, int] = field(default_factory=dict)  # --synthetic
    monolingual_limit: int | None = None  # --mono-lines

    def real(self, direction: Direction) -> TextSize:
        """The prepared pairs of these two languages."""
        corpus = self.manifest.train.get(self.manifest.languages.corpus_for(direction))
        return TextSize(tokens=corpus.tokens, pairs=corpus.pairs) if corpus else TextSize()

    def brought(self, direction: Direction) -> TextSize:
        """The synthetic pairs that the user made elsewhere."""
        return self.estimate(self.user_pairs.get(self.manifest.languages.corpus_for(direction), 0))

    def pairs(self, direction: Direction) -> TextSize:
        return self.real(direction) + self.brought(direction)

    def has_monolingual(self, language: str) -> bool:
        return self.manifest.mono.get(language, 0) > 0

    def monolingual_lines(self, languages: Sequence[str], *, source: str) -> dict[str, int]:
        """How many lines of each language to translate, so that the cost follows the real pairs.

        `source` is the language that the model to be trained reads.
        """
        available = {
            code: self.manifest.mono[code] for code in filter(self.has_monolingual, languages)
        }
        real_pairs = sum(corpus.pairs for corpus in self.manifest.train.values())
        left = self.monolingual_limit
        if left is None:
            left = _MONOLINGUAL_LINES_FOR_A_PAIR * real_pairs or _MONOLINGUAL_LINES_WITHOUT_PAIRS
        weights = {code: _SOURCE_TEXT_WEIGHT if code == source else 1.0 for code in available}
        lines: dict[str, int] = {}
        # A language with less than its share leaves the rest to the others.
        for code in sorted(available, key=lambda code: available[code] / weights[code]):
            share = weights[code] / sum(weights[other] for other in weights.keys() - lines.keys())
            lines[code] = min(available[code], round(left * share))
            left -= lines[code]
        return {code: lines[code] for code in available if lines[code]}

    def estimate(self, pairs: int) -> TextSize:
        """The size of so many pairs, if they are as long as the real ones."""
        real = sum(map(self.real, self.manifest.languages.corpora.values()), TextSize())
        tokens_in_a_pair = real.tokens / real.pairs if real.pairs else _USUAL_TOKENS_IN_A_PAIR
        return TextSize(tokens=round(pairs * tokens_in_a_pair), pairs=pairs)
