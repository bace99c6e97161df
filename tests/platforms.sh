#!/usr/bin/env bash
# Tries other platforms from x86-64 Debian or the like: `tests/platforms.sh [STAGE...]`, by default all of these.
#
#   check        `cargo check` for Windows and Apple Silicon
#   rust         for aarch64 Linux under QEMU: the microkernels' tests, the golden files and the property tests
#   conformance  the same for ONNX's operator tests
#   models       the same for each model in $TENON_MODELS, against ONNX Runtime
#
# It needs micromamba, and a Python with the packages of .ci/run. QEMU says nothing about speed.
set -euo pipefail
cd "$(dirname "$0")/.."

# The standard library is built from source, since not every target has one ready for this compiler.
tools="${XDG_CACHE_HOME:-$HOME/.cache}/tenon-platforms"
[ -x "$tools/bin/cargo" ] || micromamba create --yes --quiet --prefix "$tools" --channel conda-forge rust=1.95 rust-src=1.95
packages=(clang gcc-mingw-w64-x86-64-win32 gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
dpkg -s "${packages[@]}" >/dev/null 2>&1 || { apt-get update -qq && apt-get install -qq "${packages[@]}"; }

arm=aarch64-unknown-linux-gnu
export RUSTC="$tools/bin/rustc" RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR="$PWD/target/platforms"
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu

cargo_for() { "$tools/bin/cargo" "$2" --locked -Zbuild-std --target "$1" --no-default-features "${@:3}"; }

# A command that runs the Arm build.
arm_tenon() {
  cargo_for $arm build -p tenon-compiler --features cli >&2
  printf '#!/bin/sh\nexec qemu-aarch64 "%s" "$@"\n' "$CARGO_TARGET_DIR/$arm/debug/tenon" >"$CARGO_TARGET_DIR/tenon"
  chmod +x "$CARGO_TARGET_DIR/tenon"
  echo "$CARGO_TARGET_DIR/tenon"
}

[ $# -gt 0 ] || set -- check rust conformance models
for stage; do
  case $stage in
  check)
    # Checking still builds some C. It is never linked, so MinGW's headers and Linux's will do.
    cargo_for x86_64-pc-windows-gnu check -p tenon-compiler
    CC_aarch64_apple_darwin=clang CFLAGS_aarch64_apple_darwin="-isystem $QEMU_LD_PREFIX/include -U__nonnull" \
      cargo_for aarch64-apple-darwin check -p tenon-compiler
    ;;
  rust)
    "$(arm_tenon)" test tests/golden
    cargo_for $arm test --features cli --lib --test all -p tenon-compiler -p tenon-microkernels -- \
      tests:: exactness:: kernels:: random:: safety:: schedules::
    ;;
  conformance) python tests/conformance.py --tenon "$(arm_tenon)" --forms plain ;;
  models) python tests/published.py --tenon "$(arm_tenon)" ${TENON_MODELS:?must list some ONNX files} ;;
  *) echo "there is no stage $stage" >&2 && exit 2 ;;
  esac
done
