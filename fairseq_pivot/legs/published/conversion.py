"""From a Hugging Face model to the files of a published leg."""

import contextlib
import os
import pickle
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairseq_pivot.errors import UserError, is_out_of_memory
from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.legs.published import optional_library
from fairseq_pivot.legs.published.kind import Published
from fairseq_pivot.legs.published.network import END, PADDING, UNKNOWN
from fairseq_pivot.legs.published.tags import setup_for
from fairseq_pivot.legs.published.vocabulary import PublishedVocabulary
from fairseq_pivot.text.codec import SPACE, write_dictionary
from fairseq_pivot.text.spans import MARKS
from fairseq_pivot.triangle import Direction
from fairseq_pivot.vocabulary import SPECIALS

# CTranslate2's converter for each `model_type`, and what it wants to find in the configuration.
# Its converter for Marian takes the decoder's first embedding for zero, which fine-tuning undoes.
_CONVERTERS = {
    "marian": ("BartLoader", {"normalize_before": False, "normalize_embedding": False}),
    "m2m_100": ("M2M100Loader", {}),  # also NLLB
    "mbart": ("MBartLoader", {"normalize_before": True, "normalize_embedding": True}),
    "t5": ("T5Loader", {}),
}
_T5_POSITIONS = 512  # it has no table of them, and was trained on this many


def convert(name: str, direction: Direction, prompt: str | None, folder: Path) -> StoredLeg:
    """The leg, with its files in `folder`. `name` is a model's on the Hub, or a folder."""
    transformers = optional_library("transformers")
    converters = optional_library("ctranslate2.converters.transformers")
    transformers.logging.set_verbosity_error()
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"  # or it asks the Hub to convert old weights
    with _naming_errors(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type not in _CONVERTERS:
            raise UserError(
                f"{name} is a {config.model_type} model, not Marian, M2M-100, NLLB, mBART or T5"
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    tokens = _tokens_by_id(tokenizer, config.vocab_size)
    source, target = _vocabularies(name, tokenizer, tokens, direction, folder)
    setup = setup_for(config, tokenizer, direction, prompt)

    converter, settings = _CONVERTERS[config.model_type]
    model = _load_model(transformers, name)
    model.config.update(settings)
    with _naming_errors(name), torch.no_grad():
        network = getattr(converters, converter)().get_model_spec(model)
        _save(network, tokens, setup.start, folder / "network")
    kind = Published(
        origin=Path(name).resolve().name if Path(name).is_dir() else name,
        framing=setup.framing,
        positions=getattr(config, "max_position_embeddings", _T5_POSITIONS),
    )
    return StoredLeg(source, target, weights={}, kind=kind, folder=folder / "network")


@contextlib.contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    """The libraries' errors run to several lines, and seldom name the model."""
    try:
        yield
    except UserError:
        raise
    except pickle.UnpicklingError as error:
        raise UserError(f"{name} holds more than weights, so is not opened") from error
    except Exception as error:  # `tokenizers` raises the base class
        if is_out_of_memory(error):
            raise
        what = name if Path(name).is_dir() else f"{name}, which is no folder, from the Hub"
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"cannot load {what}: {reason}") from error


def _load_model(transformers: Any, name: str) -> Any:
    with _naming_errors(name):
        model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            name,
            trust_remote_code=False,
            weights_only=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):  # `transformers` makes them up
        raise UserError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}")
    return model


def _tokens_by_id(tokenizer: Any, size: int) -> list[str]:
    """CTranslate2 wants a token of its own for each row of the embeddings, even an unused one."""
    ids = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})
    ids[UNKNOWN] = tokenizer.unk_token_id
    tokens = {token_id: token for token, token_id in ids.items()}
    return [tokens.get(token_id, f"<unused {token_id}>") for token_id in range(size)]


def _vocabularies(
    name: str, tokenizer: Any, tokens: Sequence[str], direction: Direction, folder: Path
) -> list[PublishedVocabulary]:
    if getattr(tokenizer, "separate_vocabs", False):
        raise UserError(f"{name} has a vocabulary for each side, which cannot be converted")
    special = {
        *SPECIALS,
        *tokenizer.all_special_tokens,
        *getattr(tokenizer, "lang_token_to_id", ()),
        *getattr(tokenizer, "supported_language_codes", ()),
    }
    ordinary = [
        token
        for token in tokens
        if token not in special and token.split() == [token] and not MARKS.search(token)
    ]
    has_subwords = any(token.startswith(SPACE) and token != SPACE for token in ordinary)
    if not has_subwords or not {END, PADDING} <= set(tokens):
        raise UserError(f"{name} has no SentencePiece tokenizer: save its tokenizer beside it")
    symbols = [*SPECIALS, *ordinary]
    write_dictionary(folder / "dict.txt", symbols, counts=[1] * len(symbols))

    if tokenizer.is_fast:
        subwords = [folder / "tokenizer.json"] * 2
        tokenizer.backend_tokenizer.save(str(subwords[0]), pretty=False)
    else:
        originals = getattr(tokenizer, "spm_files", None) or [tokenizer.spm_file] * 2
        subwords = [folder / "source.model", folder / "target.model"]
        for original, copy in zip(originals, subwords, strict=True):
            shutil.copyfile(original, copy)
    return [
        PublishedVocabulary(code, folder / "dict.txt", path)
        for code, path in zip(direction, subwords, strict=True)
    ]


def _save(network: Any, tokens: list[str], start: str, folder: Path) -> None:
    network.register_source_vocabulary(tokens)
    network.register_target_vocabulary(tokens)
    network.config.bos_token = network.config.decoder_start_token = start
    network.config.eos_token, network.config.unk_token = END, UNKNOWN
    # The attention that places copies and tags: the mean of all heads, in the layer before last.
    network.decoder.alignment_layer = np.int16(max(len(network.decoder.layer) - 2, 0))
    network.decoder.alignment_heads = np.int16(0)
    network.validate()
    network.optimize()
    folder.mkdir()
    network.save(str(folder))
