# shellcheck shell=bash
# Builds the package in python/ and the extension in clients/python, and runs their tests. Sourced by ./x,
# after setup.sh.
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

site_packages() { "$1/bin/python3" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# Lets python3 import pytest and the libraries of models.
use_libraries() {
  check_python
  local list=$root/python/requirements.txt folder
  folder=$cache/libraries-$({ cat "$list" && echo "$LIBTORCH"; } | cksum | cut -d ' ' -f 1)
  # pip sees the chosen torch, and so installs no other.
  PYTHONPATH=$(dirname "$LIBTORCH") install_once "$folder" \
    "Installing pytest and five libraries of models into $folder, once." \
    --no-compile --requirement "$list" "torch==$(libtorch_version "$LIBTORCH")"
  prepend PYTHONPATH "$(site_packages "$folder")"
  PATH=$PATH:$folder/bin
}

# Lets python3 import remat: build_package [MATURIN_ARGS]
build_package() {
  use_libraries
  local target=${CARGO_TARGET_DIR:-$root/target}
  mkdir -p "$target/python"
  target=$(cd "$target" && pwd)
  CARGO_TARGET_DIR=$target MATURIN_PEP517_ARGS=${*@Q} python3 -m pip install --quiet --no-build-isolation \
    --no-deps --upgrade --target "$target/python" "$root/python"
  prepend PYTHONPATH "$target/python"
}

# Needs the package and the extension, each of which has an engine and so a process of its own.
test_python() {
  local folder status has_run=
  for folder in python/tests clients/python/tests; do
    status=0
    OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} python3 -m pytest "$root/$folder" "$@" || status=$?
    # With 5, pytest says that a filter has matched nothing.
    case $status in
      0) has_run=1 ;;
      5) ;;
      *) return "$status" ;;
    esac
  done
  [ -n "$has_run" ] || fail "no test matches"
}

run_ranks() {
  case " $* " in
    *" -h "* | *" --help "*) exec python3 "$root/clients/python/ranks.py" --help ;;
  esac
  GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-lo} OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} \
    exec python3 -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2 \
    "$root/clients/python/ranks.py" "$@"
}
