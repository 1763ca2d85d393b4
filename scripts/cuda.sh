# shellcheck shell=bash
# Builds the CUDA stand-in in tests/cuda, and runs its tests. Sourced by ./x, after python.sh.
# shellcheck disable=SC2154 # Its caller sets root.

# Builds it as the driver's two libraries, unless it is up to date: build_stand_in FOLDER
build_stand_in() {
  local sources=$root/tests/cuda/stand_in headers=$LIBTORCH/../nvidia/cu13/include library=$1/libcuda.so.1
  [ -e "$headers/cuda.h" ] ||
    fail "the stand-in needs PyPI's torch $torch_version, which has CUDA 13: unset LIBTORCH"
  if [ -e "$library" ] && [ -z "$(find "$sources" -newer "$library")" ]; then return; fi
  mkdir -p "$1"
  # CXX may hold a wrapper or flags, so it is split on purpose.
  ${CXX:-c++} -std=c++20 -Wall -Wextra -shared -fPIC -I"$sources" -isystem "$headers" \
    "$sources"/*.cpp -o "$library" -ldl
  ln -sf libcuda.so.1 "$1/libnvidia-ml.so.1"
}

# on_stand_in PROGRAM [ARGS]
on_stand_in() {
  local folder
  folder=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}/stand_in")
  build_stand_in "$folder"
  LD_PRELOAD=$folder/libcuda.so.1 LD_LIBRARY_PATH=$folder:$LD_LIBRARY_PATH "$@"
}

# Needs the extension: python_on_stand_in PYTHON_ARGS
python_on_stand_in() { on_stand_in python3 -B "$@"; }

test_on_stand_in() {
  python_on_stand_in -m unittest discover --start-directory "$root/tests/cuda" "$@"
}
