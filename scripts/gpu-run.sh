#!/usr/bin/env bash
# Runs the test suite and the benchmark that lie beside it, on a CUDA device.
#
#   run [--cpu]                 both
#   run [--cpu] tests [ARGS]    the tests alone
#   run [--cpu] bench [ARGS]    the benchmark alone
#
# --cpu tries the binaries without a GPU. libtorch is LIBTORCH, or else python3's torch.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

device=cuda
if [ "${1:-}" = --cpu ]; then
  device=cpu
  shift
fi
torch=${LIBTORCH:-$(python3 -c 'import torch; print(torch.__path__[0])')}
export LD_LIBRARY_PATH=$torch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
./bench --device "$device" --check
if [ "$device" = cuda ]; then nvidia-smi --list-gpus; fi

tests() {
  # The simulated accelerator cannot share a process with a real one.
  if [ "$device" = cuda ]; then set -- --skip sim_device --skip swap_streams "$@"; fi
  REMAT_TEST_DEVICE=$device ./suite "$@"
}

case ${1:-} in
  tests) tests "${@:2}" ;;
  bench) ./bench --device "$device" "${@:2}" ;;
  "")
    tests
    ./bench --device "$device" --seconds 10
    ;;
  *)
    echo "error: expected 'tests' or 'bench', not '$1'" >&2
    exit 1
    ;;
esac
