#!/usr/bin/env bash
# Packs what another machine needs to check and time the GPU target. There: tar xf BUNDLE && tenon-gpu/gpu_check.sh
set -euo pipefail
bundle=$(realpath "${1:-tenon-gpu.tar.gz}")
cd "$(dirname "$0")/.."

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cargo install --locked --quiet --no-track --path . --root "$folder/tenon-gpu" --target-dir target
cp -r benches/{gpu_check.sh,gpu_race.py,models.py} "$folder/tenon-gpu"
mkdir "$folder/tenon-gpu/tests"
cp -r tests/{*.py,conformance.txt,models} "$folder/tenon-gpu/tests"
tar czf "$bundle" -C "$folder" tenon-gpu
du -h "$bundle"
