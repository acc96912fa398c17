"""Score models on test text, and say whether they differ by more than chance."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from fairseq_pivot.cli import options
from fairseq_pivot.errors import UserError
from fairseq_pivot.storage import staged, write_json

# How an earlier result is told from a file of the user's: see report.html and `Results.as_json`.
_REPORT_MARK = b'<meta name="generator" content="fairseq-pivot evaluate">'
_JSON_KEYS = {
    "version",
    "scores",
    "signatures",
    "error_propagation",
    "reference_words_produced",
    "unknown_words",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "systems", nargs="+", type=Path, metavar="MODEL", help="a model folder, or a file of output"
    )
    add("--test", required=True, metavar="TEXT", help="text in any two or all three languages")
    options.add_languages(parser, "such as de,en,fr, if no model says; two choose a leg")
    add("--lowercase", action="store_true", help="ignore case")
    add("--report", type=Path, metavar="FILE.html", help="write a page with charts and examples")
    add("--json", type=Path, metavar="FILE.json", help="write the figures")
    options.add_decoding(parser)


def run(args: argparse.Namespace) -> None:
    if args.report and args.json and args.report.resolve() == args.json.resolve():
        raise UserError("--report and --json name the same file")
    _refuse_users_file(args.report, _is_earlier_report)
    _refuse_users_file(args.json, _is_earlier_json)

    from fairseq_pivot.evaluation.results import measure
    from fairseq_pivot.evaluation.systems import Decoding, run_experiment
    from fairseq_pivot.evaluation.tables import tables

    decoding = Decoding(beam=args.beam, device=args.device, precision=args.precision)
    experiment = run_experiment(
        args.systems, test=args.test, languages=args.langs, decoding=decoding
    )
    results = measure(experiment, lowercase=args.lowercase)
    print("\n\n".join(table.as_text() for table in tables(results)), flush=True)
    if args.json:
        write_json(args.json, results.as_json())
    if args.report:
        from fairseq_pivot.evaluation.report import report

        with staged(args.report) as partial:
            partial.write_text(report(results), "utf-8")


def _refuse_users_file(path: Path | None, is_earlier_result: Callable[[bytes], bool]) -> None:
    """A slip such as `--report test.fr` must not cost the user that file."""
    if path is None or not path.exists():
        return
    if path.is_file() and (path.stat().st_size == 0 or is_earlier_result(path.read_bytes())):
        return
    raise UserError(f"{path} exists already, and is not an earlier result: name another")


def _is_earlier_report(content: bytes) -> bool:
    head, _, _ = content.partition(b"<title>")
    return head.startswith(b"<!doctype html>") and _REPORT_MARK in head


def _is_earlier_json(content: bytes) -> bool:
    try:
        figures = json.loads(content)
    except ValueError:
        return False
    return isinstance(figures, dict) and figures.keys() == _JSON_KEYS
