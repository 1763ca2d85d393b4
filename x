#!/usr/bin/env bash
# Sets up what is missing, then runs one of the project's jobs. `./x help` lists them.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
# shellcheck source=scripts/book.sh
source "$root/scripts/book.sh"
# shellcheck source=scripts/versions.sh
source "$root/scripts/versions.sh"
# shellcheck source=scripts/gpu.sh
source "$root/scripts/gpu.sh"
# shellcheck source=scripts/python.sh
source "$root/scripts/python.sh"
# shellcheck source=scripts/wheel.sh
source "$root/scripts/wheel.sh"
# shellcheck source=scripts/cuda.sh
source "$root/scripts/cuda.sh"
# shellcheck source=scripts/rust-bert.sh
source "$root/scripts/rust-bert.sh"

usage() {
  cat <<'USAGE'
Usage: ./x COMMAND [ARGS]

  demo [ARGS]   Train a model with and without remat (./x demo --help)
  ranks [ARGS]  Train a Rust model from Python, on two ranks (./x ranks --help)
  test [ARGS]   Run every test; ARGS go to cargo test
  python [ARGS] Run the tests of the Python package and extension; ARGS go to pytest
  sweep [ARGS]  Check the package on the models of five libraries (./x sweep --help)
  wheel         Build the package's wheel, install it and a git URL anew, and run the example
  cuda [ARGS]   Run libtorch's CUDA code on a stand-in, with no GPU; ARGS go to unittest
  lint          Run rustfmt, clippy and rustdoc, with warnings denied, and look for import cycles
  bench [ARGS]  Measure remat against PyTorch (./x bench --help)
  bench trace   Plan a step that was traced on an H100 (./x bench trace --help)
  bench allocator
                Count flushes and reserved bytes on the CUDA stand-in (./x bench allocator --help)
  bench longest Find the longest sequence for a Llama of 8 billion weights, on a card or the stand-in
  gpu [ARGS]    Run the tests and benchmarks on a CUDA device; ARGS: tests ..., or bench ...
  gpu --pack    Build those into a folder that needs only Python's torch 2.11 to run
  tch V [ARGS]  Run the tests against tch V, from 0.17 to 0.27, and its libtorch
  oldest [ARGS] The same as ./x tch 0.17
  rust-bert     Fine-tune rust-bert's GPT-2 with and without a budget; ARGS: a text file
  book          Build the guide into book/book/
  package       Build the packages, and train a model in a new crate from them
  env           Print the export lines that plain cargo needs: eval "$(./x env)"
USAGE
}

# Every job builds the whole workspace: with one set of features, tch's C++ is compiled only once.
in_workspace() {
  local subcommand=$1
  shift
  cargo "$subcommand" --manifest-path "$root/Cargo.toml" --workspace "$@"
}

run_binary() {
  local name=$1
  shift
  in_workspace build --bin "$name"
  exec "${CARGO_TARGET_DIR:-$root/target}/debug/$name" "$@"
}

command=${1:-help}
[ $# -eq 0 ] || shift
case $command in
  demo)
    set_up
    run_binary demo "$@"
    ;;
  test)
    set_up
    in_workspace test "$@"
    ;;
  ranks)
    set_up
    build_extension --lib
    run_ranks "$@"
    ;;
  python)
    set_up
    build_extension --lib
    build_package --profile release
    test_python "$@"
    ;;
  sweep)
    set_up
    build_package --profile release
    exec python3 "$root/python/sweep/sweep.py" "$@"
    ;;
  wheel)
    set_up
    check_wheel
    ;;
  cuda)
    set_up
    build_extension --lib
    test_on_stand_in "$@"
    ;;
  lint)
    set_up
    cargo fmt --manifest-path "$root/Cargo.toml" --all --check
    cargo fmt --manifest-path "$root/clients/rust-bert/Cargo.toml" --check
    python3 "$root/scripts/import_cycles.py" "$root"/{runtime,plan,syntax}/src
    in_workspace clippy --all-targets -- -D warnings
    RUSTDOCFLAGS="-D warnings" in_workspace doc --no-deps --lib
    ;;
  bench)
    if [ "${1:-}" = trace ]; then
      exec cargo run --quiet --manifest-path "$root/traces/Cargo.toml" -- "${@:2}"
    fi
    set_up
    if [ "${1:-}" = allocator ]; then
      build_extension --lib
      # libtorch would log each flush.
      TORCH_CPP_LOG_LEVEL=ERROR python_on_stand_in "$root/tests/cuda/bench_allocator.py" "${@:2}"
      exit
    fi
    if [ "${1:-}" = longest ] && ! have nvidia-smi; then
      in_workspace build --bin bench
      # The stand-in has no cuDNN, whose attention libtorch prefers on an H100.
      STAND_IN_HOST_GIB=512 TORCH_CUDNN_SDPA_DEPRIORITIZED=1 \
        on_stand_in "${CARGO_TARGET_DIR:-$root/target}/debug/bench" "$@"
      exit
    fi
    run_binary bench "$@"
    ;;
  gpu) run_on_gpu "$@" ;;
  tch)
    use_tch "${1:-}"
    in_workspace test "${@:2}"
    ;;
  oldest)
    use_tch "${tch_versions[0]%:*}"
    in_workspace test "$@"
    ;;
  rust-bert) run_rust_bert "$@" ;;
  book) build_book ;;
  package) exec "$root/scripts/package.sh" ;;
  env)
    set_up
    print_exports
    ;;
  help | -h | --help) usage ;;
  *)
    usage >&2
    fail "there is no command '$command'"
    ;;
esac
