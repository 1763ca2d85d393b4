# shellcheck shell=bash
# Installs the Python package as its users do, and runs its example. Sourced by ./x, after python.sh.
# shellcheck disable=SC2154 # Its caller sets root.

# Makes a virtual environment that sees the chosen torch, and runs the example there after one install:
# try_install FOLDER PIP_ARGS...
try_install() (
  local folder=$1 torch=$LIBTORCH
  shift
  say "Trying pip install $*"
  python3 -m venv "$folder"
  cd "$folder" || exit
  unset LIBTORCH LD_LIBRARY_PATH PYTHONPATH
  # shellcheck source=/dev/null
  source bin/activate
  dirname "$torch" >"$(site_packages "$folder")/torch.pth"
  pip install --quiet --no-compile --constraint "$root/python/requirements.txt" maturin peft
  pip install --quiet "$@"
  [ "$(torch_of python)" -ef "$torch" ] || fail "pip has replaced torch"
  python "$root/python/examples/finetune.py" --steps 2
)

check_wheel() {
  check_python
  export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}
  local wheels=$CARGO_TARGET_DIR/wheels url="git+file://${root// /%20}#subdirectory=python"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  rm -rf "$wheels"
  python3 -m pip wheel --quiet --no-deps --wheel-dir "$wheels" "$root/python"
  try_install "$scratch/wheel" "$wheels"/remat-*.whl
  try_install "$scratch/git" --no-cache-dir "$url"
  try_install "$scratch/unisolated" --no-cache-dir --no-build-isolation "$url"
  say "The wheel is in $wheels."
}
