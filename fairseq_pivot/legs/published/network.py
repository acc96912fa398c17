"""Searching and scoring with a published model, in the ids of its `PublishedCodec`s.

Such a model never learnt to pass an unknown word on, but it does copy a capital letter. So it is
shown a letter for each unknown word, and that letter in its output becomes the unknown word again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.legs.protocol import Scores, Stepper, without_padding
from fairseq_pivot.legs.published.runtime import Runtime
from fairseq_pivot.search.beam import Hypothesis
from fairseq_pivot.search.options import SearchOptions
from fairseq_pivot.text.codec import SPACE, Codec
from fairseq_pivot.vocabulary import BOS, EOS, UNK

END, UNKNOWN, PADDING = "</s>", "<unk>", "<pad>"  # as all the families spell them
_STAND_INS = "XYZQ"
_BATCH_HYPOTHESES = 160
_SCORED_TOKENS = 512  # at a time, each with a row as long as the vocabulary


@dataclass(frozen=True, kw_only=True)
class Framing:
    """The model's own tokens around a sentence: language tags, a prompt, and the source's end."""

    before_source: tuple[str, ...]
    after_source: tuple[str, ...]
    before_target: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.before_source) + len(self.after_source) + len(self.before_target)

    def described(self) -> str:
        """For the user to check. It is empty if the model has neither tags nor a prompt."""
        source = "".join([*self.before_source, " … ", *self.after_source]).replace(SPACE, " ")
        target = f', and starts its output with "{"".join(self.before_target)}"'
        if self.size == 1:
            return ""
        return f'the model reads "{source.strip()}"{target if self.before_target else ""}'


class _Shown(NamedTuple):
    """A sentence without its end, as the model sees it."""

    tokens: list[str]
    places: list[int]  # among those, of each id up to and including EOS


class PublishedNetwork:
    def __init__(
        self, leg: StoredLeg, framing: Framing, positions: int, device: torch.device, precision: str
    ) -> None:
        assert leg.folder
        self._runtime = Runtime(leg.folder, device, precision)
        self._source, self._target = leg.source.codec(), leg.target.codec()
        self._framing, self._positions = framing, positions

    def start(self, source: Tensor) -> Stepper:
        raise UserError("a published leg searches by itself, so it cannot join another's search")

    def search(self, source: Tensor, options: SearchOptions) -> list[list[Hypothesis]]:
        """As `search.beam.search`, but only the sum of a hypothesis's `log_probs` is exact."""
        sources = without_padding(source)
        tags = list(self._framing.before_target)
        limits = [int(options.max_len_a * len(ids) + options.max_len_b) for ids in sources]
        translator = (
            self._runtime.seeded_translator() if options.sampling else self._runtime.translator()
        )
        results = translator.translate_batch(
            [self._framed(ids) for ids in sources],
            [tags] * len(sources),
            min_decoding_length=len(tags) + options.min_len,
            max_decoding_length=min(len(tags) + max(*limits, options.min_len) + 1, self._positions),
            max_input_length=self._positions,
            **_search_arguments(options),
        )
        found = []
        for ids, limit, result in zip(sources, limits, results, strict=True):
            hypotheses = []
            for tokens, score in zip(result.hypotheses, result.scores, strict=True):
                written = [token for token in tokens[len(tags) :] if token != END]
                target = self._target_ids(written[: max(limit, 1)], ids)
                if tokens[-1] == END and len(written) <= limit:
                    total = score * len(tokens) ** options.lenpen
                else:  # it was cut off, at a length that its whole batch shared
                    total = self.log_probs([ids], [target])[0].sum()
                log_probs = np.full(len(target), total / len(target))
                mean = float(total / len(target) ** options.lenpen)
                hypotheses.append(Hypothesis(target, log_probs, mean))
            found.append(sorted(hypotheses, key=lambda hypothesis: -hypothesis.score))
        return found

    def log_probs(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Of each target's ids, given its source. Ids past the model's positions count for none."""
        tags = list(self._framing.before_target)
        shown = self._shown_targets(sources, targets)
        results = self._runtime.translator().score_batch(
            [self._framed(ids) for ids in sources],
            [tags + target.tokens for target in shown],
            max_input_length=self._positions - 1,
            max_batch_size=_SCORED_TOKENS,
            batch_type="tokens",
        )
        by_id = []
        for target, result in zip(shown, results, strict=True):
            scored = result.log_probs[len(tags) :]
            first_ids = np.searchsorted(target.places, range(len(scored)))
            by_id.append(np.bincount(first_ids, scored, minlength=len(target.places)))
        return by_id

    def score(self, source: Tensor, target: Tensor, sources: Tensor | None = None) -> Scores:
        read = without_padding(source if sources is None else source[sources])
        written = without_padding(target)
        scores = Scores(torch.zeros(target.shape), torch.zeros((*target.shape, source.size(1))))
        rows = zip(self.log_probs(read, written), self._attention(read, written), strict=True)
        for row, (log_probs, attention) in enumerate(rows):
            length, width = attention.shape
            scores.log_probs[row, :length] = torch.from_numpy(log_probs)
            scores.attention[row, :length, :width] = torch.from_numpy(attention)
        return scores

    def _attention(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """T×S for each pair. CTranslate2 gives it only in a search, so that is forced."""
        tags = list(self._framing.before_target)
        shown = self._shown_targets(sources, targets)
        forced = [[*tags, *target.tokens, END] for target in shown]
        results = self._runtime.translator().translate_batch(
            [self._framed(ids) for ids in sources],
            forced,
            beam_size=1,
            min_decoding_length=0,
            max_decoding_length=min(max(map(len, forced)), self._positions),
            max_input_length=self._positions,
            max_batch_size=_BATCH_HYPOTHESES,
            return_attention=True,
            return_end_token=True,
        )
        matrices = []
        for ids, target, result in zip(sources, shown, results, strict=True):
            rows = np.add(target.places, len(tags))
            weights = np.take(result.attention[0], rows, axis=0, mode="clip")
            places = _shown(ids, self._source, _stand_in(ids, self._source)).places
            matrix = weights[:, np.add(places, len(self._framing.before_source))]
            matrix[:, :-1][:, np.diff(places) == 0] = 0  # a space that joined its stand-in
            matrix[:, -1] += 1 - matrix.sum(1)  # the framing says as little as the end does
            matrices.append(matrix)
        return matrices

    def _framed(self, source: np.ndarray) -> list[str]:
        tokens = _shown(source, self._source, _stand_in(source, self._source)).tokens
        return [*self._framing.before_source, *tokens, *self._framing.after_source]

    def _shown_targets(
        self, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]
    ) -> list[_Shown]:
        return [
            _shown(target, self._target, _stand_in(source, self._source))
            for source, target in zip(sources, targets, strict=True)
        ]

    def _target_ids(self, tokens: list[str], source: np.ndarray) -> np.ndarray:
        stand_in = _stand_in(source, self._source)
        ids = []
        for token, token_id in zip(tokens, self._target.ids(tokens).tolist(), strict=False):
            if token == stand_in:
                ids.append(UNK)
            elif token == SPACE + stand_in:
                ids += [self._target.ids([SPACE])[0], UNK]
            else:  # a special token of the model's is spelled as nothing, like BOS
                ids.append(BOS if token_id == UNK else token_id)
        return np.array([*ids, EOS])


def _search_arguments(options: SearchOptions) -> dict[str, Any]:
    arguments = {
        "beam_size": options.beam,
        "num_hypotheses": options.nbest,
        "length_penalty": options.lenpen,
        "no_repeat_ngram_size": options.no_repeat_ngram_size,
        "disable_unk": True,
        "suppress_sequences": [[PADDING]],
        "max_batch_size": math.ceil(_BATCH_HYPOTHESES / options.beam),
        "return_scores": True,
        "return_end_token": True,
    }
    if options.sampling:
        arguments["beam_size"] = 1
        arguments["sampling_topk"] = max(options.sampling_topk, 0)
        arguments["sampling_topp"] = options.sampling_topp if options.sampling_topp > 0 else 1
    return arguments


def _stand_in(source: np.ndarray, codec: Codec) -> str:
    """A letter that the sentence does not have, if it needs one and the model knows one."""
    if UNK not in source:
        return UNKNOWN
    text = codec.text(source)
    free = (letter for letter in _STAND_INS if letter not in text and codec.has(letter))
    return next(free, UNKNOWN)


def _shown(ids: np.ndarray, codec: Codec, stand_in: str) -> _Shown:
    tokens: list[str] = []
    places = []
    for token_id in ids[:-1].tolist():
        if token_id != UNK:
            tokens.append(UNKNOWN if token_id == BOS else codec.symbols[token_id])
        elif tokens[-1:] == [SPACE] and codec.has(SPACE + stand_in):
            tokens[-1] = SPACE + stand_in
        else:
            tokens.append(stand_in)
        places.append(len(tokens) - 1)
    return _Shown(tokens, [*places, len(tokens)])
