#!/usr/bin/env bash
# Usage: run.sh FOLDER [fairseq-train flags]. Run again, it continues.
set -euo pipefail
out=$1
text=$out/text
shift

if [ ! -d "$out/data" ]; then
  echo "== LibreOffice's help (MPL-2.0), from your distribution's packages"
  mkdir -p "$out/packages"
  (cd "$out/packages" && apt-get download libreoffice-help-{en-us,es,fr}) || {
    echo "This needs Debian or Ubuntu, with package lists: try 'sudo apt-get update'." >&2
    exit 1
  }
  for package in "$out"/packages/*.deb; do dpkg-deb --extract "$package" "$out/packages/files"; done
  python "$(dirname "$0")/extract.py" "$out/packages/files/usr/share/libreoffice/help" "$text"
  fairseq-pivot prepare --langs es,en,fr --source-pivot "$text/train.es-en" \
    --pivot-target "$text/train.en-fr" --bridge "$text/train.es-fr" \
    --valid "$text/valid" --test "$text/test" --out "$out/data"
fi

fairseq-pivot train "$out/data" --out "$out/model" "$@"
fairseq-pivot evaluate "$out/model" --test "$text/test"

echo "== Some test sentences, and then their translations"
head -n 5 "$text/test.es" | tee "$out/sample.es"
echo
fairseq-pivot translate "$out/model" --input "$out/sample.es"
