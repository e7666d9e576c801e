# shellcheck shell=bash
# Google's Pub/Sub emulator. It comes only with Google's SDK, so it is found and not installed.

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

server_install() {
    need default-jre-headless has java
    pubsub_jar=$(find_pubsub_jar) ||
        die "the Pub/Sub emulator is missing. Install Google's Cloud SDK, and then its package" \
            "google-cloud-cli-pubsub-emulator, or: gcloud components install pubsub-emulator"
}

server_start() {
    local port
    free_port port
    launch pubsub java -Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
        -jar "${pubsub_jar:?}" --host=127.0.0.1 "--port=$port"
    await pubsub logged pubsub 'Server started'
    # With this set, no client looks for credentials or for the real service.
    provide PUBSUB_EMULATOR_HOST "127.0.0.1:$port"
}
