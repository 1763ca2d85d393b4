# shellcheck shell=bash
# Builds the checks for a real GPU. Sourced by ./x, after setup.sh and versions.sh.
# shellcheck disable=SC2154 # ./x sets root, and use_tch sets torch.

# Fills a folder with the test suite, the benchmark and the script that runs them.
gather_gpu_checks() {
  local folder=$1 suite
  # This builds the benchmark too. A build of that alone would compile tch again, with other features.
  suite=$(in_workspace test --test suite --no-run --message-format json-render-diagnostics |
    sed -n '/"name":"suite"/s/.*"executable":"\([^"]*\)".*/\1/p')
  mkdir -p "$folder"
  strip -o "$folder/suite" "$suite"
  strip -o "$folder/bench" "${CARGO_TARGET_DIR:-$root/target}/debug/bench"
  cp "$root/scripts/gpu-run.sh" "$folder/run"
}

run_on_gpu() {
  local folder=${CARGO_TARGET_DIR:-$root/target}/gpu
  if [ "${1:-}" = --pack ]; then
    use_tch 0.24
    gather_gpu_checks "$folder-pack"
    say "$folder-pack holds $(du -sm "$folder-pack" | cut -f1) MiB. Copy it to a machine whose python3"
    say "has torch ${torch%.*}, and start its script 'run' there."
  else
    # Known before minutes of building.
    have nvidia-smi || [ "${1:-}" = --cpu ] || fail "there is no CUDA device here: nvidia-smi is missing"
    set_up
    gather_gpu_checks "$folder"
    exec "$folder/run" "$@"
  fi
}
