#!/usr/bin/env bash
# Packages the crates, then follows the guide's first chapter in a new crate outside the checkout.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
set_up

# The target directory outlives a run, so that tch's C++ is compiled only once.
export CARGO_TARGET_DIR=$cache/package/target
scratch=$cache/package/scratch
binary=$CARGO_TARGET_DIR/debug/newcomer
parts=(remat-syntax remat-plan remat-macros)

# Prints the Rust snippet of the first chapter that has this fence.
snippet() {
  awk -v fence="\`\`\`$1" '$0 == "```" { inside = 0 } inside; $0 == fence { inside = 1 }' \
    "$root/book/src/getting-started.md"
}

# Writes the new crate's manifest; standard input has its dependencies.
write_manifest() {
  {
    printf '[package]\nname = "newcomer"\nedition = "2024"\n\n[workspace]\n\n'
    printf '[profile.dev]\ndebug = false\n\n[dependencies]\n'
    cat
  } >Cargo.toml
}

# Writes a manifest with these dependencies, in which remat's parts are the built packages.
use_packages() {
  {
    printf '%s\n' "$@" '' '[patch.crates-io]'
    for name in "${parts[@]}"; do echo "$name = { path = \"../$name\" }"; done
  } | write_manifest
}

train() {
  say "== Training $1"
  cargo build --quiet
  env -u LD_LIBRARY_PATH "$binary"
}

keeps_cuda() {
  [[ ! -e $LIBTORCH/lib/libtorch_cuda.so || $(readelf --dynamic "$binary") == *libtorch_cuda.so* ]]
}

say "== Packaging"
rm -rf "$scratch" "$CARGO_TARGET_DIR/package"
# The new crate verifies the packages, without a second build of tch.
cargo package --manifest-path "$root/Cargo.toml" "${parts[@]/#/--package=}" --package remat \
  --no-verify --allow-dirty
for name in remat "${parts[@]}"; do
  mkdir -p "$scratch/$name"
  # A package's files all have one fixed date, which would hide changes from cargo.
  tar --extract --touch --strip-components 1 --directory "$scratch/$name" \
    --file "$CARGO_TARGET_DIR/package/$name"-[0-9]*.crate
  for licence in LICENSE-MIT LICENSE-APACHE; do
    cmp "$root/$licence" "$scratch/$name/$licence" || fail "the package $name lacks $licence"
  done
done

mkdir -p "$scratch/new crate/src"
cd "$scratch/new crate"
snippet rust >src/main.rs
snippet rust,no_run >build.rs

use_packages 'remat = { path = "../remat" }'
train "from the packages"
keeps_cuda || fail "the linker has dropped libtorch_cuda.so"

tch_version=$(cargo pkgid tch)
use_packages 'renamed = { package = "remat", path = "../remat" }' "tch = \"${tch_version##*@}\""
snippet rust |
  sed 's/remat::tch/tch/; s/remat::checkpoint/&(crate = renamed)/; s/remat::/renamed::/g' >src/main.rs
train "with remat renamed, and tch as a direct dependency"
snippet rust >src/main.rs

url=file://${root//%/%25}
write_manifest <<<"remat = { git = \"${url// /%20}\" }"
train "from a git URL, which has the last commit"

say "== Building the documentation without libtorch"
use_packages 'remat = { path = "../remat", features = ["doc-only"] }'
env -u LIBTORCH -u LD_LIBRARY_PATH RUSTDOCFLAGS="-D warnings" \
  cargo doc --quiet --no-deps --package remat --package remat-macros

say "The packages are in $CARGO_TARGET_DIR/package"
