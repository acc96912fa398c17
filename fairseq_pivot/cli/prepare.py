"""Clean text, learn its vocabularies, and write it in fairseq's binary format."""

import argparse
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from fairseq_pivot.errors import UserError
from fairseq_pivot.triangle import Triangle


def _triangle(text: str) -> Triangle:
    codes = [code.strip() for code in text.split(",")]
    are_three = len(codes) == len({code.lower() for code in codes}) == 3
    if not are_three or not all(re.fullmatch(r"[A-Za-z][\w-]*", code, re.ASCII) for code in codes):
        raise argparse.ArgumentTypeError("give three different codes, such as de,en,pt-BR")
    return Triangle(*codes)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError as error:
        message = f"{name} is unknown; give a name such as windows-1252, gbk or shift_jis"
        raise argparse.ArgumentTypeError(message) from error
    return name


def _language_and_file(text: str) -> tuple[str, Path]:
    label, _, name = text.partition("=")
    if not label or not name:
        raise argparse.ArgumentTypeError(f"give a language and a file, as in en={label or name}")
    return label, Path(name).expanduser()  # not every shell expands ~ after =


def _between(kind: type, low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low:,} to {high:,}")
        return kind(text)

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "TEXT is the prefix of one file for each language (train for train.de and train.en), or a "
        ".tsv, .txt, .csv, .xlsx, .parquet, .tmx, .json or .jsonl file; any may be compressed or "
        "in a .zip. For a table with no header, list the languages of its columns: "
        "'corpus.tsv#en,de'."
    )
    add = parser.add_argument
    add("--langs", dest="languages", type=_triangle, required=True, metavar="SOURCE,PIVOT,TARGET")
    for flag, description in [
        ("--source-pivot", "source-pivot corpora, if that leg is to be trained"),
        ("--pivot-target", "pivot-target corpora, likewise"),
        ("--bridge", "source-target corpora, if there are any"),
        ("--word-list", "words and phrases in any two of the languages, only for training"),
        ("--valid", "text in any two or all three languages; other corpora have some held out"),
        ("--test", "the same for testing; it is kept out of training"),
    ]:
        add(flag, nargs="+", action="extend", metavar="TEXT", help=description)
    add(
        "--mono",
        nargs="+",
        action="extend",
        type=_language_and_file,
        metavar="LANG=FILE",
        help="monolingual text, with a sentence on each line; it may be compressed",
    )
    add("--out", type=Path, required=True, help="a new folder")
    add("--encoding", type=_encoding, help="of the files that are not Unicode, such as cp1252")
    add("--skip-checks", action="store_true", help="accept corpora that seem swapped or shifted")
    add(
        "--vocab-size",
        type=_between(int, 16, 250_000),
        help="by default 4,000 to 16,000, by the data",
    )
    add("--words", action="store_true", help="keep words whole; --vocab-size is 30,000 by default")
    add("--max-length", type=_between(int, 1, 1000), default=100, help="in words (default 100)")
    add(
        "--max-ratio",
        type=_between(float, 1, float("inf")),
        default=3.0,
        help="of a pair's lengths (default 3)",
    )
    add("--split-overlap", action="store_true", help="give each pivot sentence to one corpus only")
    add(
        "--like",
        nargs="+",
        action="extend",
        type=Path,
        metavar="MODEL",
        help="use the vocabularies of these model folders, for the languages that they have",
    )


def _files_by_language(
    labelled_files: Iterable[tuple[str, Path]], languages: Triangle
) -> dict[str, list[Path]]:
    from fairseq_pivot.corpus.labels import find

    files: dict[str, list[Path]] = {language: [] for language in languages}
    for label, path in labelled_files:
        places = zip(languages, find(languages, (label,)), strict=True)
        meant = [language for language, place in places if place is not None]
        if len(meant) != 1:
            raise UserError(f"--mono {label}={path} must name one of {', '.join(languages)}")
        files[meant[0]].append(path)
    return {language: paths for language, paths in files.items() if paths}


def run(args: argparse.Namespace) -> None:
    from fairseq_pivot.corpus.options import PrepareOptions
    from fairseq_pivot.corpus.prepare import prepare
    from fairseq_pivot.formats.prepared_data import HELD_OUT_SPLITS, CleaningLimits

    given = {flag: value for flag, value in vars(args).items() if value is not None}
    options = PrepareOptions(
        languages=args.languages,
        training={corpus: given[corpus] for corpus in args.languages.corpora if corpus in given},
        word_lists=args.word_list or (),
        monolingual=_files_by_language(args.mono or (), args.languages),
        held_out={split: given[split] for split in HELD_OUT_SPLITS if split in given},
        legacy_encoding=args.encoding,
        check_corpora=not args.skip_checks,
        limits=CleaningLimits(max_length=args.max_length, max_ratio=args.max_ratio),
        split_overlap=args.split_overlap,
        vocabulary_size=args.vocab_size,
        whole_words=args.words,
        like=args.like or (),
    )
    prepare(options, args.out, print)
    print(f"wrote {args.out}")
