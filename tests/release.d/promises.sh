# shellcheck shell=bash
# The steps of tests/release that try the two promises of docs/limits.md against the last release.

last_release=2fadc49

unpack_last_release() {
    [[ -d ${scratch:?}/release ]] && return
    mkdir "$scratch/release"
    git -C "${root:?}" archive "$last_release" | tar -x --touch -C "$scratch/release"
}

# build_with NAME TREE: builds TREE's command, and the last release's examples on TREE's crates.
# The programs are put in $scratch/NAME/bin.
build_with() {
    local project=$scratch/$1 example
    mkdir -p "$project"/{src/bin,bin}
    cp -r "$scratch"/release/{sdk,store}/examples/* "$project/src/bin/"
    cp "$2/tools/src/main.rs" "$project/src/bin/leftoff.rs"
    # One lock file for both, so that the other crates are built once.
    cp "$root/Cargo.lock" "$project/"
    cat >"$project/Cargo.toml" <<END
package = { name = '$1', edition = '2024' }
profile.dev.debug = false

[dependencies]
leftoff.path = '$2/sdk'
leftoff-cli.path = '$2/tools'
leftoff-store.path = '$2/store'
rusqlite = { version = '*', features = ['bundled'] }
serde_json = '1'
tempfile = '3'
tokio = { version = '1', features = ['macros', 'rt-multi-thread'] }
END
    cargo build --manifest-path "$project/Cargo.toml"
    for example in "$project"/src/bin/*; do
        cp "$CARGO_TARGET_DIR/debug/$(basename "$example" .rs)" "$project/bin/"
    done
}

build_old_and_new() {
    [[ -d $scratch/new ]] && return
    unpack_last_release
    build_with old "$scratch/release"
    build_with new "$root"
}

# run_examples FIRST SECOND: prints what the examples give when build SECOND goes on from FIRST.
run_examples() {
    local build
    cd "$(mktemp -d -p "$scratch")" || return
    mkdir parts sums rows
    for build in "$@"; do
        seq 5000 >>numbers.txt
        echo 'no number' >>numbers.txt
        "$scratch/$build/bin/cursor" state
        "$scratch/$build/bin/tablets" | sort
        "$scratch/$build/bin/workers" numbers.txt sums
        # It prints how many files it made, which depends on the sizes of the batches.
        "$scratch/$build/bin/rolling_files" numbers.txt parts >/dev/null
        "$scratch/$build/bin/kafka_to_sqlite" "${LEFTOFF_TEST_KAFKA:?}" numbers rows
    done
    find parts -name 'part-*' | sort -V | xargs cat | cmp - numbers.txt
}

old_programs() {
    build_old_and_new
    need kcat has kcat
    source tests/servers/kafka.sh
    server_install
    server_start
    java -cp "${kafka_jars:?}/*" org.apache.kafka.tools.TopicCommand \
        --bootstrap-server "$LEFTOFF_TEST_KAFKA" --create --topic numbers --partitions 2 2>/dev/null
    seq 1000 | kcat -P -b "$LEFTOFF_TEST_KAFKA" -t numbers
    run_examples old old >"$scratch/expected"
    grep -qx '1000 rows' "$scratch/expected"
    run_examples new new >"$scratch/fresh"
    run_examples old new >"$scratch/upgraded"
    diff "$scratch/expected" "$scratch/fresh"
    diff "$scratch/expected" "$scratch/upgraded"
}

places() { jq -c 'select(.type == "split") | [.source, .split, .status, .next, .parents]' | grep .; }

old_data() {
    local old=$scratch/old/bin/leftoff new=$scratch/new/bin/leftoff
    local logs=(ingest '*.log' --name logs --format raw --out logs.out)
    local numbers=(ingest 'gen:?splits=1&records=20000&rate=5000' --name numbers --format raw)
    build_old_and_new
    need jq has jq
    mkdir "$scratch/data"
    cd "$scratch/data" || return
    seq 10000 >app.log
    "$old" "${logs[@]}"
    "$old" ingest 'gen:?splits=2&records=100&split-at=50' --name lineage >/dev/null
    "$old" reset logs --all-splits --to-earliest --execute
    launch old "$old" "${numbers[@]}" --out numbers.out
    await old grep -qx 9000 numbers.out
    kill -KILL "${pids[old]:?}"
    wait "${pids[old]}" || true
    unset 'pids[old]'
    ! grep -qx 19999 numbers.out || die "the run ended before it was killed"

    # The new command sees the same in the store and in the dump, but for the version and checksum.
    "$old" dump --out old.dump
    "$new" verify
    "$new" dump | sed '1d;$d' | diff <(sed '1d;$d' old.dump) -
    "$new" --store restored restore old.dump --execute
    "$new" --store restored dump | places | diff <(places <old.dump) -

    "$new" "${numbers[@]}" --out numbers.out
    seq 0 19999 | cmp - numbers.out
    "$new" undo 1 --execute
    seq 10001 20000 >>app.log
    mv app.log app.log.1
    seq 20001 30000 >app.log
    "$new" "${logs[@]}"
    seq 30000 | cmp - logs.out
}

semver() {
    cargo_install cargo-semver-checks@0.51.0
    unpack_last_release
    # It takes the newest crates, as a user does. The last release needs an older Kinesis client.
    sed -i '/^aws-sdk-kinesis/s/"1.99"/"=1.99.0"/' "$scratch/release/Cargo.toml"
    # As a minor release, any break is an error. The others are no part of the API.
    cargo semver-checks --baseline-root "$scratch/release" --release-type minor \
        --package leftoff-store --only-explicit-features
    cargo semver-checks --baseline-root "$scratch/release" --release-type minor \
        --package leftoff --only-explicit-features --features all-sources
}
