"""The flags that several verbs have."""

import argparse
import re


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")


def add_decoding(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--beam", type=int, default=5, help="hypotheses kept in each leg (default 5)")
    add_device(parser)
    add("--precision", default="auto", help="auto is fastest; float32 is fairseq's exact search")


def add_languages(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("--langs", type=_codes, default=[], help=help_text)


def _codes(text: str) -> list[str]:
    return [code.strip() for code in text.split(",")]


def add_shard(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shard",
        type=_shard,
        default=(0, 1),
        metavar="I/N",
        help="do only part I of N, counted from 1; join the outputs in order",
    )


def _shard(text: str) -> tuple[int, int]:
    """The part, counted from 0, and the number of parts."""
    if match := re.fullmatch(r"(\d+)/(\d+)", text):
        part, parts = int(match[1]), int(match[2])
        if 1 <= part <= parts:
            return part - 1, parts
    raise argparse.ArgumentTypeError("give a part and a number of parts, from 1/4 to 4/4")
