#!/usr/bin/env bash
# Sets up what is missing, then runs one of the project's jobs. `./x help` lists them.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
# shellcheck source=scripts/book.sh
source "$root/scripts/book.sh"
# shellcheck source=scripts/oldest.sh
source "$root/scripts/oldest.sh"
# shellcheck source=scripts/gpu.sh
source "$root/scripts/gpu.sh"
# shellcheck source=scripts/python.sh
source "$root/scripts/python.sh"

usage() {
  cat <<'USAGE'
Usage: ./x COMMAND [ARGS]

  demo [ARGS]   Train a model with and without remat (./x demo --help)
  ranks [ARGS]  Train a Rust model from Python, on two ranks (./x ranks --help)
  test [ARGS]   Run every test; ARGS go to cargo test
  python [ARGS] Run the tests inside Python; ARGS go to unittest
  lint          Run rustfmt, clippy and rustdoc, with warnings denied, and look for import cycles
  bench [ARGS]  Measure remat against PyTorch (./x bench --help)
  bench trace   Plan a step that was traced on an H100 (./x bench trace --help)
  gpu [ARGS]    Run the tests and benchmarks on a CUDA device; ARGS: tests ..., or bench ...
  gpu --pack    Build those into a folder that needs only Python's torch 2.11 to run
  oldest [ARGS] Run the tests against tch 0.24 and libtorch 2.11
  book          Build the guide into book/book/
  package       Build both packages, and train a model in a new crate from them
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
    test_extension "$@"
    ;;
  lint)
    set_up
    cargo fmt --manifest-path "$root/Cargo.toml" --all --check
    python3 "$root/scripts/import_cycles.py"
    in_workspace clippy --all-targets -- -D warnings
    RUSTDOCFLAGS="-D warnings" in_workspace doc --no-deps --lib
    ;;
  bench)
    if [ "${1:-}" = trace ]; then
      exec cargo run --quiet --manifest-path "$root/traces/Cargo.toml" -- "${@:2}"
    fi
    set_up
    run_binary bench "$@"
    ;;
  gpu) run_on_gpu "$@" ;;
  oldest)
    use_oldest
    in_workspace test "$@"
    ;;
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
