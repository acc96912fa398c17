"""A model folder's speed beside stock fairseq's and CTranslate2's, on the same weights.

Raw text goes in and comes out, at beam 5 on one thread. Prints rows of a Markdown table.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import sacrebleu
import torch
from base_size import at_base_size
from fairseq import checkpoint_utils
from fairseq.data import data_utils
from fairseq.dataclass.configs import GenerationConfig
from running import read

from fairseq_pivot.formats.model_folder import StoredModel, read_model
from fairseq_pivot.formats.to_stock import write_stock
from fairseq_pivot.inference.translator import Translator
from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.legs.transformer import Transformer
from fairseq_pivot.vocabulary import EOS, PAD

BEAM = 5
STOCK_BATCH = 32
CTRANSLATE2_BATCHES = 8, 32  # sentences; the faster counts
Engine = Callable[[list[str]], list[str]]


def stock_leg(leg: StoredLeg, checkpoint: Path) -> Engine:
    overrides = {"data": str(checkpoint.parent)}
    models, _, task = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)], overrides)
    models[0].make_generation_fast_()
    search = GenerationConfig(beam=BEAM, max_len_a=3, max_len_b=10)  # the limits of `translate`
    generator = task.build_generator(models, search)
    source, target = leg.source.codec(), leg.target.codec()

    def translate(lines: list[str]) -> list[str]:
        sentences = [torch.tensor(source.ids(pieces)) for pieces in source.pieces(lines)]
        order = sorted(range(len(lines)), key=lambda index: -len(sentences[index]))
        translations = [""] * len(lines)
        for start in range(0, len(order), STOCK_BATCH):
            indices = order[start : start + STOCK_BATCH]
            tokens = data_utils.collate_tokens([sentences[i] for i in indices], PAD, EOS, True)
            sample = {"net_input": {"src_tokens": tokens, "src_lengths": (tokens != PAD).sum(1)}}
            for index, nbest in zip(indices, generator.generate(models, sample), strict=True):
                translations[index] = target.join(target.spell(nbest[0]["tokens"].numpy()))
        return translations

    return translate


def ctranslate2_leg(leg: StoredLeg, checkpoint: Path, batch: int) -> Engine:
    converter = ctranslate2.converters.FairseqConverter(
        str(checkpoint),
        str(checkpoint.parent),
        unsafe_deserialization=True,  # we have just written it
    )
    folder = converter.convert(str(checkpoint.parent / f"ctranslate2-{batch}"))
    translator = ctranslate2.Translator(folder, compute_type="int8", intra_threads=1)
    source, target = leg.source.codec(), leg.target.codec()

    def translate(lines: list[str]) -> list[str]:
        sentences = source.pieces(lines)
        results = translator.translate_batch(
            sentences,
            beam_size=BEAM,
            max_batch_size=batch,
            max_decoding_length=3 * max(map(len, sentences)) + 10,
        )
        return [target.join(target.surfaces(result.hypotheses[0])) for result in results]

    return translate


def in_turn(legs: list[Engine]) -> Engine:
    def translate(lines: list[str]) -> list[str]:
        for leg in legs:
            lines = leg(lines)
        return lines

    return translate


def engines_for(model: StoredModel, scratch: Path, args: argparse.Namespace) -> dict[str, Engine]:
    """The peers cannot combine routes, and CTranslate2 has no LSTM."""
    engines: dict[str, Engine] = {"ours": Translator(model, "cpu").translate}
    if len(model.routes) > 1:
        return engines
    checkpoints = [scratch / path for path in write_stock(scratch, model)]
    legs = list(zip(model.legs, checkpoints, strict=True))
    if not args.no_stock:
        engines["stock"] = in_turn([stock_leg(*leg) for leg in legs])
    if all(isinstance(leg.kind, Transformer) for leg in model.legs):
        for batch in CTRANSLATE2_BATCHES:
            engines[f"CTranslate2 by {batch}"] = in_turn(
                [ctranslate2_leg(*leg, batch) for leg in legs]
            )
    return engines


def race(
    engines: dict[str, Engine], calls: list[list[str]], seconds: float
) -> tuple[dict[str, float], dict[str, list[str]]]:
    """Each engine's median lines a second of CPU time, and its translations.

    The engines take turns, and each drops out when it has had so many seconds.
    """
    times: dict[str, list[float]] = {name: [] for name in engines}
    translations = {}
    for engine in engines.values():
        engine(calls[0][:2])  # whatever it sets up on first use
    while waiting := [name for name in engines if sum(times[name]) < seconds]:
        for name in waiting:
            start = time.process_time()
            translations[name] = [line for lines in calls for line in engines[name](lines)]
            times[name].append(time.process_time() - start)
    lines = sum(map(len, calls))
    return {name: lines / statistics.median(times[name]) for name in engines}, translations


def row(title: str, rates: dict[str, float]) -> str:
    ctranslate2_rates = [rate for name, rate in rates.items() if name.startswith("CTranslate2")]
    peers = [rates.get("stock"), max(ctranslate2_rates, default=None)]
    cells = [
        f"{rate:,.{0 if rate >= 20 else 1}f}" if rate else "" for rate in [*peers, rates["ours"]]
    ]
    cells += [f"{rates['ours'] / rate:.2f}×" if rate else "" for rate in peers]
    return f"| {title} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a model folder")
    add("text", help="a prefix, such as multi30k/test, to which each language's code is added")
    add("--lines", type=int, default=1000, help="to translate; a tenth of them one at a time")
    add("--seconds", type=float, default=3, help="for which each measurement is repeated")
    add("--base", action="store_true", help="first grow a pivot_transformer_small to base size")
    add("--no-stock", action="store_true", help="leave out stock fairseq, which takes longest")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)

    model = read_model(args.model)._replace(end_penalty=0)  # which the peers do not have
    if args.base:
        model = model._replace(routes=[list(map(at_base_size, legs)) for legs in model.routes])
    lines = read(Path(f"{args.text}.{model.languages[0]}"))[: args.lines]
    references = read(Path(f"{args.text}.{model.languages[-1]}"))[: args.lines]
    with tempfile.TemporaryDirectory() as scratch:
        engines = engines_for(model, Path(scratch), args)
    print("| Lines a second | Stock | CTranslate2 | Ours | Over stock | Over CTranslate2 |")
    print("|---|---|---|---|---|---|")
    rates, translations = race(engines, [lines], args.seconds)
    print(row("In batches", rates), flush=True)
    engines.pop(f"CTranslate2 by {CTRANSLATE2_BATCHES[0]}", None)
    rates, _ = race(engines, [[line] for line in lines[::10]], args.seconds)
    print(row("One at a time", rates), flush=True)

    translations["ours in float32"] = Translator(model, "cpu", "float32").translate(lines)
    for name, translated in translations.items():
        print(f"BLEU of {name}: {sacrebleu.corpus_bleu(translated, [references]).score:.2f}")


if __name__ == "__main__":
    main()
