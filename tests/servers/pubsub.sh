# shellcheck shell=bash
# Google's Pub/Sub emulator. It comes only with Google's SDK, so it is found and not installed.
# Without it, or with LEFTOFF_TEST_PSTEST=1, the server from Google's Go client stands in.

find_pubsub_jar() {
    local roots=(/usr/{lib,lib64,share}/google-cloud-sdk /opt/google-cloud-sdk ~/google-cloud-sdk)
    local root jar
    if has gcloud; then
        root=$(realpath "$(command -v gcloud)")
        roots=("${root%/bin/gcloud}" "${roots[@]}")
    fi
    for root in "${roots[@]}"; do
        for jar in "$root"/platform/pubsub-emulator/lib/cloud-pubsub-emulator-*.jar; do
            [[ -f $jar ]] && echo "$jar" && return
        done
    done
    return 1
}

pstest_build() { CGO_ENABLED=0 go build -C tests/servers/pubsub -o "$1/pstest"; }

server_install() {
    if [[ ! ${LEFTOFF_TEST_PSTEST:-} ]] && pubsub_jar=$(find_pubsub_jar); then
        need_java
    else
        need_go
        cached pstest pstest "$(cat tests/servers/pubsub/{go.sum,main.go})" pstest_build
    fi
}

server_start() {
    local port
    free_port port
    if [[ ${pstest:-} ]]; then
        launch pubsub "$pstest/pstest" "127.0.0.1:$port"
    else
        launch pubsub java -Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
            -jar "${pubsub_jar:?}" --host=127.0.0.1 "--port=$port"
    fi
    await pubsub logged pubsub 'Server started'
    # With this set, no client looks for credentials or for the real service.
    provide PUBSUB_EMULATOR_HOST "127.0.0.1:$port"
}
