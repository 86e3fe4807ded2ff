# List the recipes.
default:
    @just --list

# Check formatting and lints.
check:
    cargo fmt --check
    cargo clippy --all-targets -- -D warnings

# Run the tests, or those whose names hold a word.
test *args:
    cargo test {{ args }}

# Time chunking, hashing, scan, merge and a whole sync.
bench *args:
    cargo bench --bench puente -- {{ args }}
