#!/usr/bin/env bash
# Packs what another machine needs to check and time the GPU target. There: tar xf BUNDLE && tenon-gpu/check.sh
set -euo pipefail
bundle=$(realpath "${1:-tenon-gpu.tar.gz}")
cd "$(dirname "$0")/../.."

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cargo install --locked --quiet --no-track --path . --root "$folder/tenon-gpu" --target-dir target
cp -r benches/gpu/{check.sh,race.py} tests/{*.py,conformance.txt,models} "$folder/tenon-gpu"
tar czf "$bundle" -C "$folder" tenon-gpu
du -h "$bundle"
