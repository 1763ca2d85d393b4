# shellcheck shell=bash
# Builds against any version of tch that remat accepts. Sourced by ./x, after setup.sh.
# shellcheck disable=SC2154 # setup.sh sets cache, and ./x sets root.

# Each tch, oldest first, and the libtorch that it is made for.
tch_versions=(
  0.17.0:2.4.0
  0.18.0:2.5.0
  0.18.1:2.5.1
  0.19.0:2.6.0
  0.20.0:2.7.0
  0.21.0:2.8.0
  0.22.0:2.9.0
  0.23.0:2.10.0
  0.24.0:2.11.0
  0.25.0:2.12.0
  0.26.0:2.13.0
  0.27.0:2.15.0
)

# Sets tch and torch to the full versions of a row, the later one if two match: find_tch VERSION
find_tch() {
  local row
  tch=
  for row in "${tch_versions[@]}"; do
    if [ "${row%:*}" = "$1" ] || [ "${row%.*:*}" = "$1" ]; then
      tch=${row%:*}
      torch=${row#*:}
    fi
  done
  [ -n "$tch" ] || fail "expected a version of tch, not '$1': one of ${tch_versions[*]%:*}"
}

# Sets up the libtorch of a version of tch. All versions share one target folder.
use_libtorch_of() {
  find_tch "$1"
  check_compilers
  use_cached_torch "$torch"
  unset LIBTORCH_LIB LIBTORCH_INCLUDE LIBTORCH_CXX11_ABI
  export_libtorch
  # Only then does torch-sys ask which C++ ABI the wheel has.
  export LIBTORCH_USE_PYTORCH=1
  export CARGO_TARGET_DIR=$cache/versions/target
}

# Makes a folder's files those of a checkout: mirror FROM TO
# Cargo goes by dates, so exactly the files that differ get a new one.
mirror() {
  local file
  while IFS= read -r -d '' file; do
    [ -e "$1/$file" ] || rm "$2/$file"
  done < <(cd "$2" && find . -type f -print0)
  while IFS= read -r -d '' file; do
    cmp -s "$1/$file" "$2/$file" || { mkdir -p "$2/${file%/*}" && cp "$1/$file" "$2/$file"; }
  done < <(cd "$1" && find . \( -name target -o -name .git -o -name finetuned \) -prune -o -type f -print0)
}

# Points root at a copy of the checkout that has this tch, and its own lock file: use_tch VERSION
use_tch() {
  use_libtorch_of "$1"
  local copy=$cache/versions/source
  mkdir -p "$copy"
  exec 8>"$copy.lock"
  if have flock && ! flock --nonblock 8; then
    say "Waiting for another run that uses $copy."
    flock 8
  fi
  mirror "$root" "$copy"
  root=$copy
  sed -i -E "s/^(tch|torch-sys) = .*/\\1 = \"=$tch\"/" "$root/Cargo.toml"
}
