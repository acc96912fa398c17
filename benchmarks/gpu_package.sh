#!/usr/bin/env bash
# gpu_package.sh FOLDER: all that benchmarks/gpu.py needs on a machine with torch and no network.
# Run it in the project's environment, with that machine's version of Python and kind of CPU.
set -euo pipefail
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/.."

# The other machine has its own torch, and needs no linters.
python -m pip freeze --exclude-editable |
    grep -Eiv '^(torch|triton|nvidia|cuda|mypy|ruff|pyarrow|fairseq.pivot)' > "$out/requirements.txt"
python -m pip wheel --quiet --no-deps --wheel-dir "$out/wheels" -r "$out/requirements.txt" .
git ls-files benchmarks tests user_dir_examples pyproject.toml | xargs cp --parents -t "$out"

cat > "$out/run.sh" <<'SCRIPT'
#!/usr/bin/env bash
# Unpacks the wheels into an environment that also sees python3's torch, and runs the report.
set -euo pipefail
cd "$(dirname "$0")"
if [ ! -e env/ready ]; then
    python3 -m venv --without-pip env
    site=$(env/bin/python -c 'import site; print(site.getsitepackages()[0])')
    python3 -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' \
        > "$site/host.pth"
    # Current pip refuses the metadata of the omegaconf that fairseq needs.
    for wheel in wheels/*.whl; do env/bin/python -m zipfile -e "$wheel" "$site"; done
    touch env/ready
fi
exec env/bin/python ${PRETEND:+tests/pretend_cuda python} benchmarks/gpu.py "$@"
SCRIPT
echo "Copy $out to the machine with the GPU, and there run: bash run.sh"
