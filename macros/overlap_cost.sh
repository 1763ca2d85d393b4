#!/usr/bin/env bash
# Measures what #[check_overlap] adds to `cargo check` and to a release binary. Needs no libtorch.
set -euo pipefail

macros=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export CARGO_TARGET_DIR=$scratch/target CARGO_INCREMENTAL=0

mkdir src
cp "$macros/../Cargo.lock" .
cat >Cargo.toml <<EOF
package = { name = "model", edition = "2024" }
dependencies.remat = { package = "remat-stand-in", path = "$macros/tests/stand_in" }
workspace = {}
EOF

# Writes a model of $1 methods with ten calls each, and the attribute $2 on each impl. The methods
# form chains of five, and the first of each chain is a checkpoint.
write_model() {
    local methods=$1 attribute=$2 index child region
    echo 'use remat::tch::{Tensor, nn::Module};'
    echo '#[derive(Default)] struct Leaf;'
    echo 'impl Module for Leaf { fn forward(&self, xs: &Tensor) -> Tensor { xs.relu() } }'
    for ((index = 0; index < methods; index++)); do
        child=Layer$((index + 1)) region=
        if ((index % 5 == 4)); then child=Leaf; fi
        if ((index % 5 == 0)); then region='#[remat::checkpoint]'; fi
        echo "#[derive(Default)] struct Layer$index(Leaf, Vec<$child>);
            $attribute impl Module for Layer$index {
                $region fn forward(&self, xs: &Tensor) -> Tensor {
                    let hidden = xs.apply(&self.0).relu().apply(&self.0).relu();
                    let hidden = self.1.iter().fold(hidden, |xs, child| child.forward(&xs));
                    (xs + self.0.forward(&hidden).relu()).relu()
                }
            }"
    done
    echo 'fn main() {'
    for ((index = 0; index < methods; index += 5)); do
        echo "std::hint::black_box(Layer$index::default()).forward(&Tensor);"
    done
    echo '}'
} >src/main.rs

# Prints the least processor time of five checks, in milliseconds.
check_time() {
    local TIMEFORMAT='%U %S'
    cargo check --quiet
    for _ in 1 2 3 4 5; do
        touch src/main.rs
        { time cargo check --quiet; } 2>&1
    done | awk '{ printf "%d\n", ($1 + $2) * 1000 }' | sort -n | sed -n 1p
}

code_size() {
    cargo build --quiet --release
    size -A target/release/model | awk '$1 == ".text" { print $2 }'
}

for methods in 50 500; do
    write_model "$methods" ''
    plain=$(check_time)
    write_model "$methods" '#[remat::check_overlap]'
    checked=$(check_time)
    echo "$methods methods: $plain ms plain, $checked ms checked," \
        "$(((checked - plain) / methods)) ms a method"
done

write_model 50 ''
plain=$(code_size)
write_model 50 '#[remat::check_overlap]'
echo "release code: $plain bytes plain, $(code_size) bytes checked"
