# shellcheck shell=bash
# Builds the Python extension in clients/python, and runs its example and tests. Sourced by ./x, after
# setup.sh.
# shellcheck disable=SC2154 # Its caller sets root.

check_python() {
  [ "$(torch_of python3)" -ef "$LIBTORCH" ] ||
    fail "python3 does not have the torch in $LIBTORCH: unset LIBTORCH, or activate its environment"
  [ -e "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
    fail "Python's headers are missing: install python3-dev"
}

# Lets python3 import rust_model: build_extension [CARGO_ARGS]
build_extension() {
  check_python
  local target=${CARGO_TARGET_DIR:-$root/target}
  cargo build --manifest-path "$root/clients/python/Cargo.toml" --target-dir "$target" "$@"
  mkdir -p "$target/python"
  ln -sf ../debug/librust_model.so "$target/python/rust_model.so"
  prepend PYTHONPATH "$(cd "$target/python" && pwd)"
}

test_extension() {
  python3 -B -m unittest discover --start-directory "$root/clients/python/tests" "$@"
}

run_ranks() {
  case " $* " in
    *" -h "* | *" --help "*) exec python3 "$root/clients/python/ranks.py" --help ;;
  esac
  GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-lo} OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} \
    exec python3 -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2 \
    "$root/clients/python/ranks.py" "$@"
}
