# shellcheck shell=bash
# Builds against the oldest tch and libtorch that remat accepts. Sourced by ./x, after setup.sh.
# shellcheck disable=SC2154 # setup.sh sets cache.

oldest_tch=0.24.0
oldest_torch=2.11.0

# Points root at a copy of the checkout with its own lock file, and sets up that libtorch.
use_oldest() {
  check_compilers
  use_cached_torch "$oldest_torch"
  unset LIBTORCH_LIB LIBTORCH_INCLUDE
  export_libtorch
  local copy=$cache/oldest/source
  rm -rf "$copy"
  mkdir -p "$copy"
  tar -C "$root" --exclude=./target --exclude=./.git --exclude=./finetuned -cf - . | tar -C "$copy" -xf -
  root=$copy
  export CARGO_TARGET_DIR=$cache/oldest/target
  sed -i -E "s/^(tch|torch-sys) = .*/\\1 = \"=$oldest_tch\"/" "$root/Cargo.toml"
}
