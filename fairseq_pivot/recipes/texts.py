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
        """The prepared pairs of these two languages, unless they are only a word list."""
        corpus = self.manifest.languages.corpus_for(direction)
        if not self.manifest.has_sentences(corpus):
            return TextSize()
        size = self.manifest.train[corpus]
        return TextSize(tokens=size.tokens, pairs=size.pairs)

    def all_real(self) -> TextSize:
        return sum(map(self.real, self.manifest.languages.corpora.values()), TextSize())

    def brought(self, direction: Direction) -> TextSize:
        """The synthetic pairs that the user made elsewhere."""
        return self.estimate(self.user_pairs.get(self.manifest.languages.corpus_for(direction), 0))

    def pairs(self, direction: Direction) -> TextSize:
        return self.real(direction) + self.brought(direction)

    def lines_for_a_direct_model(self, languages: Sequence[str]) -> dict[str, int]:
        """How many monolingual lines of each of these languages to translate."""
        mono, source = self.manifest.mono, self.manifest.languages.source
        available = {code: mono[code] for code in languages if code in mono}
        left = self._most_lines(beside=self.all_real())
        weights = {code: _SOURCE_TEXT_WEIGHT if code == source else 1.0 for code in available}
        lines: dict[str, int] = {}
        # A language with less than its share leaves the rest to the others.
        for code in sorted(available, key=lambda code: available[code] / weights[code]):
            share = weights[code] / sum(weights[other] for other in weights.keys() - lines.keys())
            lines[code] = min(available[code], round(left * share))
            left -= lines[code]
        return {code: lines[code] for code in available if lines[code]}

    def lines_to_back_translate(self, direction: Direction) -> int:
        """How many monolingual lines one translator gets of the language that it writes."""
        available = self.manifest.mono.get(direction.target, 0)
        return min(available, self._most_lines(beside=self.real(direction)))

    def _most_lines(self, *, beside: TextSize) -> int:
        """The cost of monolingual text follows the real pairs."""
        if self.monolingual_limit is not None:
            return self.monolingual_limit
        return _MONOLINGUAL_LINES_FOR_A_PAIR * beside.pairs or _MONOLINGUAL_LINES_WITHOUT_PAIRS

    def estimate(self, pairs: int) -> TextSize:
        """The size of so many pairs, if they are as long as the real ones."""
        real = self.all_real()
        tokens_in_a_pair = real.tokens / real.pairs if real.pairs else _USUAL_TOKENS_IN_A_PAIR
        return TextSize(tokens=round(pairs * tokens_in_a_pair), pairs=pairs)
