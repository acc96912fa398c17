"""Make the side that a corpus lacks, by translating another. Run again, it continues."""

import argparse
from pathlib import Path

from fairseq_pivot.cli import options
from fairseq_pivot.synthesis import METHODS, SynthesisSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a model folder that has the direction which --method needs")
    add("data", type=Path, help="a folder made by prepare")
    add(
        "--method",
        choices=METHODS,
        required=True,
        help="source, target: translate pivot text into that language; non-pivot: translate "
        "target text into the source; pivot: find the pivot of each bridge pair",
    )
    add("--proposer", type=Path, metavar="MODEL", help="a target-pivot model for --method pivot")
    add("--out", type=Path, required=True, metavar="PREFIX", help="one file for each language")
    add(
        "--sample",
        type=int,
        nargs="?",
        const=0,
        metavar="K",
        help="sample instead of searching: among the K likeliest tokens, or all",
    )
    add("--seed", type=int, default=1, help="for --sample (default 1)")
    add("--drop-worst", type=float, default=0, metavar="SHARE", help="such as 0.1, by score")
    options.add_decoding(parser)
    options.add_shard(parser)


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.corpus.prepared import Prepared
    from fairseq_pivot.formats.model_folder import read_model
    from fairseq_pivot.synthesis.synthesize import synthesize

    model, data = read_model(args.model), Prepared(args.data)
    settings = SynthesisSettings(
        args.method,
        beam=args.beam,
        sample=args.sample,
        seed=args.seed,
        shard=args.shard,
        precision=args.precision,
    )
    summary = synthesize(
        model,
        data,
        settings,
        args.out,
        proposer=read_model(args.proposer) if args.proposer else None,
        drop_worst=args.drop_worst,
        device=args.device,
    )
    print(summary)
    print("wrote", ", ".join(f"{args.out}.{language}" for language in data.languages))
