#!/usr/bin/env bash
# Times `leftoff dump` and `leftoff restore` on stores of several sizes. It needs GNU time.
#
#   cargo build --release && benches/dump.sh target/release/leftoff [SPLITS]...
#
# docs/dump.md gives the current figures.
set -euo pipefail

tool=$(realpath "${1:?give the path of a release build of leftoff}")
shift
(($#)) || set -- 100000 1000000
# Not the system's folder for temporary files, which is often in memory.
scratch=$(mktemp -d "${LEFTOFF_BENCH_DIR:-$(dirname "$tool")}/dump.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

measure() {
    local what=$1
    shift
    if ! /usr/bin/time -f '%e %U %S %M' -o "$scratch/time" "$tool" "$@" >/dev/null 2>"$scratch/log"; then
        cat "$scratch/log" >&2
        exit 1
    fi
    awk -v what="$what" -v splits="$splits" \
        '{ printf "| %s | %d | %.2f | %.2f | %.0f |\n", what, splits, $1, $2 + $3, $4 / 1024 }' \
        "$scratch/time"
}

echo '| command | splits | time, s | CPU, s | peak memory, MiB |'
echo '|---|---|---|---|---|'
for splits in "$@"; do
    old=$scratch/old-$splits new=$scratch/new-$splits
    awk -v splits="$splits" \
        'BEGIN { for (n = 0; n < splits; n++) printf "topic-%d,%d,%d\n", n / 100, n % 100, n * 7 }' \
        >"$scratch/csv"
    measure 'restore, kafka-csv' restore "$scratch/csv" --source s --store "$old" --execute
    measure 'dump' dump --store "$old" --out "$scratch/dump"
    measure 'restore, native' restore "$scratch/dump" --store "$new" --execute
    "$tool" dump --store "$new" --format kafka-csv | sort | cmp - <(sort "$scratch/csv")
    measure 'verify' verify --store "$new"
    measure 'undo of the restore' undo 1 --store "$new" --execute
done
