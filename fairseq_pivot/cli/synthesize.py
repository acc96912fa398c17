"""Make the sides that a text lacks, by translating it. Run again, it continues."""

import argparse
from pathlib import Path

from fairseq_pivot.cli import options
from fairseq_pivot.synthesis import METHODS, SynthesisSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        type=Path,
        nargs="+",
        metavar="model",
        help="model folders that have the directions which --method needs",
    )
    add("data", type=Path, help="a folder made by prepare")
    add(
        "--method",
        choices=METHODS,
        required=True,
        help="source, target: translate pivot text into that language; non-pivot: translate "
        "target text into the source; pivot: find the pivot of each bridge pair; mono-source, "
        "mono-pivot, mono-target: translate that monolingual text into the other languages",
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
    add("--lines", type=int, metavar="N", help="translate only the first N lines")
    add("--seed", type=int, default=1, help="for --sample (default 1)")
    add("--drop-worst", type=float, default=0, metavar="SHARE", help="such as 0.1, by score")
    options.add_decoding(parser)
    options.add_shard(parser)


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.corpus.prepared import Prepared
    from fairseq_pivot.formats.model_folder import read_model
    from fairseq_pivot.synthesis.synthesize import synthesize

    models, data = list(map(read_model, args.models)), Prepared(args.data)
    settings = SynthesisSettings(
        args.method,
        beam=args.beam,
        sample=args.sample,
        seed=args.seed,
        lines=args.lines,
        shard=args.shard,
        precision=args.precision,
    )
    made = synthesize(
        models,
        data,
        settings,
        args.out,
        proposer=read_model(args.proposer) if args.proposer else None,
        drop_worst=args.drop_worst,
        device=args.device,
    )
    print(made.summary)
    print("wrote", ", ".join(sorted(map(str, made.files))))
