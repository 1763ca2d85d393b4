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

# Prints a model of $1 methods with ten calls each, and the attribute $2 on each impl. The methods
# form chains of five, and the first of each chain is a checkpoint.
print_model() {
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
}

# Prints the processor time of one check of the model in the file $1, in milliseconds.
check_time() {
    local TIMEFORMAT='%U %S'
    cp "$1" src/main.rs
    { time cargo check --quiet; } 2>&1 | awk '{ printf "%d\n", ($1 + $2) * 1000 }'
}

# Prints the bytes of code and data in a release binary of the model in the file $1.
binary_size() {
    cp "$1" src/main.rs
    cargo build --quiet --release
    size target/release/model | awk 'NR == 2 { print $4 }'
}

least() {
    sort -n "$1" | sed -n 1p
}

sizes=(50 250 500)
for methods in "${sizes[@]}"; do
    print_model "$methods" '' >"plain$methods.rs"
    print_model "$methods" '#[remat::check_overlap]' >"checked$methods.rs"
done

# Builds the dependencies, which are not part of the cost.
cp checked50.rs src/main.rs
cargo check --quiet

# The models take turns, so that other load on the machine falls on all of them alike.
for _ in 1 2 3 4 5 6 7; do
    for methods in "${sizes[@]}"; do
        check_time "plain$methods.rs" >>"plain$methods.ms"
        check_time "checked$methods.rs" >>"checked$methods.ms"
    done
done

for methods in "${sizes[@]}"; do
    plain=$(least "plain$methods.ms")
    checked=$(least "checked$methods.ms")
    tenths=$((10 * (checked - plain) / methods))
    echo "$methods methods: $plain ms plain, $checked ms checked," \
        "$((tenths / 10)).$((tenths % 10)) ms a method"
done

plain=$(binary_size plain50.rs)
checked=$(binary_size checked50.rs)
echo "release binary: $plain bytes plain, $checked bytes checked"
