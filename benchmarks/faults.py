"""The slow faults, with real processes: kills at seeded moments, a full disk, several nodes.

Use the demo's corpus. A line is printed for each case that holds; the first that fails stops it.
"""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import fairseq  # noqa: F401 (it lets torch open its checkpoints)
import torch
from running import COMMAND, TINY, corpus, measured, preparing, triangle_parser

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
CASES = ("prepare", "train", "synthesize", "export", "nodes", "dead-worker")
# A resumed log averages over other spans of updates, and the manifest has the curves' checksum.
DIFFER_AFTER_RESUMING = ("curves.json", "model.json")
LONGEST_WAIT_SECONDS = 14  # before a kill
SPARE_BYTES = 2**17  # on the filled disk: enough for the log, but not for a checkpoint

Snapshot = set[tuple[Path, int]]  # each file, and when it last changed


def files_below(folder: Path) -> list[Path]:
    """Unlike `rglob`, this bears a folder that vanishes under it."""
    return [Path(root, name) for root, _, names in os.walk(folder) for name in names]


def results(folder: Path) -> dict[Path, bytes]:
    """What a command leaves for the user, without its working files."""
    names = (path.relative_to(folder) for path in files_below(folder))
    return {
        name: (folder / name).read_bytes()
        for name in names
        if not is_working_file(name) and name.name not in DIFFER_AFTER_RESUMING
    }


def is_working_file(name: Path) -> bool:
    return any(
        part.startswith(".") or part.endswith(("training", ".unfinished")) for part in name.parts
    )


def snapshot(folder: Path) -> Snapshot:
    with contextlib.suppress(FileNotFoundError):
        return {(path, path.stat().st_mtime_ns) for path in files_below(folder)}
    return set()


def start_command(arguments: list[object], folder: Path) -> subprocess.Popen:
    """Start a command, and wait until it first writes."""
    before = snapshot(folder)
    run = subprocess.Popen([*COMMAND, *map(str, arguments), "--out", folder / "out"], **QUIET)
    while run.poll() is None and snapshot(folder) <= before:
        time.sleep(0.005)
    return run


def wait_for_a_write(run: subprocess.Popen, folder: Path, before: Snapshot) -> bool:
    """Returns whether a file is half written, which it is not if the command ended first."""
    while run.poll() is None:
        changed = [path for path, _ in snapshot(folder) - before]
        if any(".partial" in str(path) or path.suffix == ".tmp" for path in changed):
            return True
        time.sleep(0.002)
    return False


def run_undisturbed(arguments: list[object], folder: Path) -> float:
    """Returns the seconds from the command's first write to its last."""
    run = start_command(arguments, folder)
    first_write = time.time()
    assert run.wait() == 0, f"{arguments[0]} failed"
    last_write = max(nanoseconds for _, nanoseconds in snapshot(folder)) / 1e9
    return max(0, last_write - first_write)


def kill_often(arguments: list[object], scratch: Path, wanted_kills: int) -> None:
    """Kill a command again and again, then let it finish, and compare it with a calm run."""
    verb, rng = str(arguments[0]), random.Random(1)
    longest_wait = min(LONGEST_WAIT_SECONDS, run_undisturbed(arguments, scratch / verb))
    expected, folder = results(scratch / verb), scratch / f"{verb}-killed"
    kills = kills_in_a_write = 0
    while kills < wanted_kills:
        before = snapshot(folder)
        with start_command(arguments, folder) as run:
            if kills % 2:
                kills_in_a_write += wait_for_a_write(run, folder, before)
            else:
                time.sleep(rng.uniform(0, longest_wait))
            run.kill()
        time.sleep(0.2)  # for a trainer to notice that its parent is gone
        was_killed, left_behind = run.returncode < 0, results(folder)
        kills += was_killed
        if verb == "train":  # its folder counts as a model only once it has the manifest
            is_finished = left_behind == expected and (folder / "out/model.json").exists()
        else:
            assert left_behind.items() <= expected.items(), f"{verb} left half a result"
            is_finished = left_behind == expected
        if is_finished:
            shutil.rmtree(folder)
        else:
            assert was_killed, f"{verb} failed when run again"
    measured(*arguments, "--out", folder / "out")
    assert results(folder) == expected, f"{verb} ended with another result"
    print(f"{verb}: the same result after {kills} kills, {kills_in_a_write} in a write", flush=True)


def fill_disk(data: Path, disk: Path) -> None:
    out, filler = Path(tempfile.mkdtemp(dir=disk)), disk / "filler"
    arguments = "train", data, "--out", out, "--recipe", "independent", *TINY, "--max-update", 60
    command = [*COMMAND, *map(str, arguments), "--save-interval-updates", "10"]
    last = out / "training/legs/checkpoint_last.pt"  # it is there until the run finishes
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        while run.poll() is None and not last.exists():
            time.sleep(0.01)
        filler.write_bytes(bytes(shutil.disk_usage(disk).free - SPARE_BYTES))
        _, errors = run.communicate()
    assert run.returncode == 1 and "Traceback" not in errors, errors
    torch.load(last, weights_only=True)
    filler.unlink()
    subprocess.run(command, check=True, **QUIET)
    shutil.rmtree(out)
    message, _, _ = errors.splitlines()[-1].partition(" (see")
    print(f"a full disk: continued after “{message}”")


@contextlib.contextmanager
def two_nodes(data: Path, out: Path, *flags: object) -> Iterator[list[subprocess.Popen]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--nproc_per_node", 1]
    launch += ["--master_addr", "127.0.0.1", "--master_port", port]
    trainer = [
        *("-m", "fairseq_cli.train", data, "--user-dir", "fairseq_pivot", "--task", "pivot_joint"),
        *("--arch", "pivot_lstm_small", *TINY, "--optimizer", "adam", "--disable-validation"),
        *("--cpu", "--distributed-world-size", 2, "--distributed-backend", "gloo"),
        *("--ddp-backend", "legacy_ddp", "--no-epoch-checkpoints", "--save-dir", out, *flags),
    ]
    _, loopback = socket.if_nameindex()[0]
    env = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    with contextlib.ExitStack() as stack:
        commands = (list(map(str, [*launch, "--node_rank", rank, *trainer])) for rank in (0, 1))
        yield [
            stack.enter_context(subprocess.Popen(command, env=env, **QUIET)) for command in commands
        ]


def resume_on_two_nodes(data: Path, scratch: Path) -> None:
    for connection in ("none", "hard", "soft", "likelihood"):
        at_once, resumed = scratch / f"{connection}-at-once", scratch / f"{connection}-resumed"
        for folder, updates in ((at_once, 32), (resumed, 5), (resumed, 32)):
            flags = "--connection", connection, "--max-update", updates
            with two_nodes(data, folder, *flags) as nodes:
                assert [node.wait() for node in nodes] == [0, 0]
        expected = torch.load(at_once / "checkpoint_last.pt", weights_only=True)
        actual = torch.load(resumed / "checkpoint_last.pt", weights_only=True)
        assert expected["extra_state"]["train_iterator"]["epoch"] > 1
        torch.testing.assert_close(actual["model"], expected["model"], rtol=0, atol=0)
        print(f"two nodes, {connection}: resumed to the same weights", flush=True)


def lose_a_worker(data: Path, out: Path) -> None:
    with two_nodes(data, out, "--max-update", 10**6, "--save-interval-updates", 10) as nodes:
        while nodes[0].poll() is None and not (out / "checkpoint_last.pt").exists():
            time.sleep(0.01)
        # The second launcher's only child is its worker.
        subprocess.run(["pkill", "-KILL", "-P", str(nodes[1].pid)], check=True)
        start = time.monotonic()
        assert all(node.wait(timeout=120) != 0 for node in nodes)
    torch.load(out / "checkpoint_last.pt", weights_only=True)
    print(f"a dead worker: both nodes failed within {time.monotonic() - start:.0f} s")


def main() -> None:
    parser = triangle_parser(__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--kills", type=int, default=20, help="of each command")
    parser.add_argument("--small-disk", type=Path, help="a file system of about 100 MB, to fill")
    args = parser.parse_args()
    source, _, target = args.langs
    prepare = [*preparing(args.text, args.langs), "--bridge", corpus(args.text, source, target)]
    with tempfile.TemporaryDirectory() as name:
        scratch, data = Path(name), Path(name, "data")
        measured(*prepare, "--out", data)
        short = *TINY, "--max-update", 60, "--save-interval-updates", 20, "--disable-validation"
        model = scratch / "model"
        if {"synthesize", "export"} & set(args.cases):
            measured("train", data, "--out", model, "--recipe", "independent", *short)
        commands = {
            "prepare": prepare,
            "train": ["train", data, *short],
            "synthesize": ["synthesize", model, data, "--method", "target", "--sample"],
            # With no validation there is no best checkpoint, so the finished run keeps the last.
            "export": ["export", model / "training/legs/checkpoint_last.pt"],
        }
        for verb, arguments in commands.items():
            if verb in args.cases:
                kill_often(arguments, scratch, args.kills)
        if "nodes" in args.cases:
            resume_on_two_nodes(data, scratch)
        if "dead-worker" in args.cases:
            lose_a_worker(data, scratch / "dead")
        if args.small_disk:
            fill_disk(data, args.small_disk)


if __name__ == "__main__":
    main()
