# List the recipes.
default:
    @just --list

# Check formatting and lints.
check:
    cargo fmt --check
    cargo clippy --all-targets --test servers -- -D warnings

# Run the tests, or those whose names hold a word.
test *args:
    cargo test {{ args }}

# Play a million simulated histories on all cores. `just soak 5000 real_folders` uses real ones.
soak histories="1000000" on="model_disks":
    PUENTE_HISTORIES={{ histories }} cargo test --release --test simulation histories_on_{{ on }} -- --nocapture

# Run the tests that mount disks, with sudo. docs/safety.md lists the programs that they need.
test-root *args:
    .ci/test-root {{ args }}

# Run the tests against real servers, with sudo. .ci/run lists the programs that they need.
test-servers *args:
    .ci/test-servers {{ args }}

# Time chunking, hashing, scan, merge and a whole sync.
bench *args:
    cargo bench --bench puente -- {{ args }}

# Fuzz `decoders` or `session`, from seeds that real sessions give. Needs `cargo install cargo-fuzz`.
fuzz target seconds="600":
    PUENTE_CORPUS=tests/fuzz/corpus cargo test --test formats seeds
    cp Cargo.lock tests/fuzz/
    cargo fuzz run --fuzz-dir tests/fuzz --sanitizer none --codegen-units 16 {{ target }} -- \
        -max_total_time={{ seconds }} -timeout=60 -max_len=8192

# Time Puente beside rsync and Unison on a source tree and a large file. Needs root.
[positional-arguments]
bench-peers tree *options:
    cargo build --release
    python3 -B benches/peers/compare.py "$@"

# Time Puente against rsync over the same ssh, and TCP against QUIC. Needs root.
[positional-arguments]
bench-paths tree *options:
    cargo build --release
    python3 -B benches/peers/paths.py "$@"

# Time how soon two watching daemons pass on a saved file, and measure them idle. Needs root.
[positional-arguments]
bench-daemon tree *options:
    cargo build --release
    python3 -B benches/peers/watching.py "$@"

# Run three daemons with constant writers and random restarts, and check that nothing is lost.
soak-daemon minutes="20" *options:
    cargo build --release
    python3 -B benches/peers/soak.py --minutes {{ minutes }} {{ options }}

# Time a sync that merges 1,000 conflicted files against one that leaves them.
[positional-arguments]
bench-merges tree *options:
    cargo build --release
    python3 -B benches/peers/merging.py "$@"

# Hold the `text` driver against `git merge-file`, on seeded edits to the files in a tree.
compare-merges tree pairs="5000":
    PUENTE_CORPUS={{ quote(tree) }} PUENTE_PAIRS={{ pairs }} cargo test --lib against_git -- --nocapture

# Time a first bundle against `tar | zstd -3`, and count a drop box's requests. Needs root.
[positional-arguments]
bench-bundles tree *options:
    cargo build --release
    python3 -B benches/peers/bundles.py "$@"
