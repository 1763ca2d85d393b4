# shellcheck shell=bash
# Runs clients/rust-bert. Sourced by ./x, after setup.sh and versions.sh.
# shellcheck disable=SC2154 # setup.sh sets cache, and ./x sets root.

# Downloads what a folder lacks of distilgpt2: fetch_distilgpt2 FOLDER
fetch_distilgpt2() {
  local name url=${HF_ENDPOINT:-https://huggingface.co}/distilbert/distilgpt2/resolve/main
  mkdir -p "$1"
  for name in config.json vocab.json merges.txt model.safetensors; do
    [ ! -e "$1/$name" ] || continue
    have curl || fail "curl is missing: install it, or put distilgpt2's $name into $1"
    say "Downloading distilgpt2's $name into $1, once."
    curl --fail --location --progress-bar --output "$1/$name.part" "$url/$name" ||
      fail "cannot download $url/$name; run the command again to retry"
    mv "$1/$name.part" "$1/$name"
  done
}

run_rust_bert() {
  local text=${1:-$root/examples/data/lighthouse.txt}
  [ $# -le 1 ] || fail "expected one text file at most"
  [ -r "$text" ] || fail "cannot read the text file '$text'"
  use_libtorch_of 0.17
  fetch_distilgpt2 "$cache/distilgpt2"
  exec cargo run --manifest-path "$root/clients/rust-bert/Cargo.toml" -- "$cache/distilgpt2" "$text"
}
