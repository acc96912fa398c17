"""The manual as a reader uses it: its commands typed in one folder, and its links followed."""

import itertools
import json
import re
import shlex
from pathlib import Path

import pytest
from support import ROOT, SIZES, fairseq, lines_of, succeeds, write_lines
from tiny_published import build, learn_subwords

PAGES_IN_ORDER = "README.md", "docs/tutorial.md", "docs/one-corpus.md", "docs/plugin.md"
PAGES_IN_ORDER += ("docs/direct-models.md",)
SETTING_UP = "make", "source", "pip"  # these install the package, which the tests have already
OUTPUT_FLAGS = "--out", "--output", "--report", "--save-dir"
SHORT_RUN = *SIZES, "--max-tokens", 400, "--max-update", 30
# A later flag replaces an earlier one, so these only make each command quick.
QUICK_FLAGS = {
    "fairseq-train": (*SIZES, "--max-update", 2, "--pivot-top-k", 1),
    "fairseq-generate": ("--max-len-b", 5),
    "fairseq-interactive": ("--max-len-b", 5),
}
LINES_IN_CORPUS = {"train.de-en": 200, "train.en-fr": 200, "train.de-fr": 40}
LINES_IN_CORPUS |= {"valid": 8, "test": 8}


def code_blocks(markdown, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", markdown)


def shell_commands(markdown):
    """The words of each command in a page's `sh` blocks."""
    lines = "".join(code_blocks(markdown, "sh")).replace("\\\n", " ").splitlines()
    commands = (shlex.split(line, comments=True) for line in lines)
    return [words for words in commands if words and words[0] not in SETTING_UP]


def type_command(words):
    """Run a command in this process, as a shell would. It must write only to new places."""
    stdin = ""
    if words[0] == "echo":
        _, stdin, pipe, *words = words
        assert pipe == "|"
    for flag, value in itertools.pairwise(words):
        if flag in OUTPUT_FLAGS:
            taken = [*Path().glob(value), *Path().glob(f"{value}.*")]
            assert not taken, f"an earlier example wrote {value}"
    program, *arguments = expanded(words)

    if program == "fairseq-pivot":
        quick = SHORT_RUN if arguments[0] == "train" else ()
        return succeeds(*arguments, *quick, stdin=stdin.encode())
    if program == "fairseq-train":
        assert "--save-dir" in arguments, "examples without --save-dir share checkpoints/"
    return fairseq(program.removeprefix("fairseq-"), *arguments, *QUICK_FLAGS[program], stdin=stdin)


def expanded(words):
    for word in words:
        yield from sorted(map(str, Path().glob(word))) if "*" in word else [word]


@pytest.fixture
def readers_folder(text, tmp_path, monkeypatch, in_process):
    """The files that the manual names. The demo's Spanish plays the part of German."""
    for name, count in LINES_IN_CORPUS.items():
        for path in text.glob(f"{name.replace('de', 'es')}.*"):
            language = path.suffix.replace("es", "de")
            write_lines(tmp_path / f"{name}{language}", lines_of(path)[:count])
    # A folder of this name stands in for the published model.
    (tmp_path / "google-t5").mkdir()
    lines = [line for path in sorted(text.glob("train.*")) for line in lines_of(path)[:100]]
    subwords = learn_subwords(lines, tmp_path / "t5.model", 90)
    config = build("t5", [subwords], tmp_path / "google-t5/t5-small") / "config.json"
    prompts = {"task_specific_params": {"translation_en_to_fr": {"prefix": "le: "}}}
    config.write_text(json.dumps(json.loads(config.read_text()) | prompts))
    # Its weights are random, so its translations would all be dropped for their length.
    monkeypatch.setattr("fairseq_pivot.synthesis.teachers.fault", lambda *pair: None)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_documented_commands_run_one_after_another(readers_folder):
    typed = []
    for page in PAGES_IN_ORDER:
        markdown = (ROOT / page).read_text("utf-8")
        commands = shell_commands(markdown)
        assert commands, f"{page} has no commands"
        for words in commands:
            print(f"{page}: {shlex.join(words)}")  # so that a failure shows which one it was
            if words not in typed:  # the README repeats some of the guide
                type_command(words)
                typed.append(words)
        for program in code_blocks(markdown, "python"):
            exec(program, {})
    assert len(lines_of("tutorial/test.fr")) == LINES_IN_CORPUS["test"]
    assert lines_of("bridged.en")


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ("runs/checkpoint_last.pt", "fairseq-train data --save-dir runs"),
        ("model/model.json", "fairseq-pivot train data --out model"),
        ("made.de", "fairseq-pivot synthesize model data --method source --out made"),
    ],
)
def test_two_examples_that_write_to_one_place_fail(tmp_path, monkeypatch, written, command):
    monkeypatch.chdir(tmp_path)
    Path(written).parent.mkdir(exist_ok=True)
    Path(written).touch()
    (words,) = shell_commands(f"```sh\n{command}\n```")
    with pytest.raises(AssertionError, match="an earlier example wrote"):
        type_command(words)


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors_of(page):
    """As GitHub makes them: lower case, without punctuation, and with hyphens for spaces."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_resolves():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("user_dir_examples/*/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page))
        if "://" not in link
    ]
    assert links
    dead_links = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            dead_links.append(f"{page.relative_to(ROOT)}: {link}")
    assert not dead_links
