#!/usr/bin/env bash
# Checks and times the GPU target from an unpacked bundle. It needs no network, but a Vulkan driver and the Python
# packages torch, transformers, onnx, onnxscript and onnxruntime.
cd "$(dirname "$0")"
bin/tenon devices || exit

status=0
python3 tests/conformance.py --tenon bin/tenon --pipeline gpu --forms plain || status=1
python3 tests/differential.py --tenon bin/tenon --pipelines gpu || status=1
python3 gpu_race.py --tenon bin/tenon || status=1
exit $status
