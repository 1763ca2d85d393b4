#!/usr/bin/env bash
# Measures `cargo check` of a file of regions, with the overlap check and with `allow_nested`, which
# turns it off. Given another checkout of remat, measures that too. Needs no libtorch.
set -euo pipefail

declare -A checkouts=([this]=$(cd "$(dirname "$0")/.." && pwd))
if (($#)); then checkouts[other]=$(cd "$1" && pwd); fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset CARGO_TARGET_DIR
export CARGO_INCREMENTAL=${CARGO_INCREMENTAL:-0}

# Prints $1 regions of the shape $2, each with the keys $3.
print_model() {
    local regions=$1 shape=$2 attribute="#[remat::checkpoint($3)]" index
    echo '#![allow(unused)] use remat::tch::{Tensor, nn::{self, Module}};'
    for ((index = 0; index < regions; index++)); do
        case $shape in
        functions) echo "$attribute pub fn layer$index(xs: &Tensor) -> Tensor { xs.relu().relu() }" ;;
        methods) echo "pub struct Layer$index { up: nn::Linear, rest: Vec<nn::Linear> }
            impl Module for Layer$index {
                $attribute fn forward(&self, xs: &Tensor) -> Tensor {
                    let hidden = xs.apply(&self.up).relu().apply(&self.up).relu();
                    let hidden = self.rest.iter().fold(hidden, |xs, child| child.forward(&xs));
                    (xs + self.up.forward(&hidden).relu()).relu()
                }
            }" ;;
        esac
    done
}

# Prints the processor time of one check, in milliseconds, for the checkout $1.
check_time() {
    local TIMEFORMAT='%U %S'
    print_model "${@:2}" >"$1/src/lib.rs"
    { time cargo check --quiet --manifest-path "$1/Cargo.toml"; } 2>&1 |
        awk 'NF == 2 { printf "%d\n", ($1 + $2) * 1000 }'
}

for name in "${!checkouts[@]}"; do
    mkdir -p "$name/src"
    touch "$name/src/lib.rs"
    cp "${checkouts[$name]}/Cargo.lock" "$name"
    cat >"$name/Cargo.toml" <<END
package = { name = "model", edition = "2024" }
dependencies.remat = { package = "remat-stand-in", path = "${checkouts[$name]}/macros/tests/stand_in" }
workspace = {}
END
    # Builds the dependencies, which are not part of the cost.
    cargo check --quiet --manifest-path "$name/Cargo.toml"
done

for shape in functions methods; do
    for regions in 200 2000; do
        rm -f ./*.ms
        # The ways take turns, so that other load on the machine falls on all of them alike.
        for _ in 1 2 3 4 5; do
            check_time this "$regions" "$shape" '' >>checked.ms
            check_time this "$regions" "$shape" allow_nested >>unchecked.ms
            if (($#)); then check_time other "$regions" "$shape" '' >>other.ms; fi
        done
        echo -n "$regions $shape:"
        for times in *.ms; do echo -n " $(sort -n "$times" | sed -n 1p) ms ${times%.ms}"; done
        echo
    done
done
