# shellcheck shell=bash
# Builds the guide. Sourced by ./x, after setup.sh.
# shellcheck disable=SC2154 # ./x sets root, and setup.sh sets cache.

mdbook_version=0.5.2

# Takes conda-forge's binary where micromamba is at hand, since compiling mdBook takes minutes.
install_mdbook() {
  local folder=$1
  say "Installing mdBook $mdbook_version into $folder, once."
  rm -rf "$folder"
  mkdir -p "$cache" || fail "cannot create $cache: set REMAT_CACHE_DIR"
  if have micromamba &&
    micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
      "mdbook=$mdbook_version" >&2; then
    return
  fi
  have cargo || fail "cargo is missing: install Rust with rustup"
  cargo install --locked --debug --no-default-features --features search --root "$folder" \
    "mdbook@$mdbook_version" >&2 || fail "cargo could not install mdBook; run the command again to retry"
}

has_wanted_mdbook() { [[ $("$1" --version 2>/dev/null) == "mdbook v${mdbook_version%.*}."* ]]; }

build_book() {
  local mdbook=mdbook folder=$cache/mdbook-$mdbook_version
  if ! has_wanted_mdbook "$mdbook"; then
    mdbook=$folder/bin/mdbook
    has_wanted_mdbook "$mdbook" || install_mdbook "$folder"
  fi
  "$mdbook" build "$root/book"
  say "The guide is at $root/book/book/index.html"
}
