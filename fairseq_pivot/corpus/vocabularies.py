"""Counting words, and learning a language's vocabulary."""

import io
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import regex
import sentencepiece

from fairseq_pivot.text.codec import SPACE, Codec
from fairseq_pivot.text.spans import MASK
from fairseq_pivot.vocabulary import BOS, EOS, PAD, SPECIALS, UNK

WORD = regex.compile(r"\w+")
_RARE_CHARACTER = 2e-6  # of the text; rarer ones are left unknown, and so get copied
_MOST_TOKENS = 300_000


def count_tokens(rows: Iterable[Sequence[str]]) -> tuple[Counter[str], Counter[str]]:
    """How often each string between spaces occurs on either side."""
    counts: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    rows = iter(rows)
    while block := list(itertools.islice(rows, 5000)):
        for own, texts in zip(counts, zip(*block, strict=True), strict=True):
            own.update(" ".join(texts).split(" "))
    return counts


def count_words(tokens: Counter[str]) -> Counter[str]:
    """The same without the punctuation that clings to words."""
    words: Counter[str] = Counter()
    for token, count in tokens.items():
        for word in (token,) if token.isalpha() else WORD.findall(token):
            words[word] += count
    return words


def default_size(tokens: int) -> int:
    """Subwords for a language, given the tokens in the larger leg's corpus."""
    return 4000 if tokens < 2e6 else 8000 if tokens < 1e7 else 16000


def learn_words(tokens: Counter[str], size: int) -> Codec:
    ranked = (
        token for token, _ in tokens.most_common() if token not in SPECIALS and MASK not in token
    )
    return Codec([*SPECIALS, *itertools.islice(ranked, size)], None)


def learn_subwords(tokens: Counter[str], size: int) -> Codec:
    """BPE never merges across a space, so token counts stand for the whole text."""
    common = tokens.most_common(_MOST_TOKENS)
    characters: Counter[str] = Counter()
    for token, count in common:
        for character in token:
            characters[character] += count
    least = _RARE_CHARACTER * characters.total()
    alphabet = {c for c, count in characters.most_common(size // 2) if count >= least} - {
        MASK,
        SPACE,
    }
    blanks = {ord(character): " " for character in characters.keys() - alphabet}
    rows = [
        f"{text}\t{count}" for token, count in common if (text := token.translate(blanks).strip())
    ]

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(rows or ["a\t1"]),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",  # its own rules would drop ZWJ and rewrite "²"
        bos_id=BOS,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=UNK,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return Codec(processor.id_to_piece(list(range(len(processor)))), model.getvalue())
