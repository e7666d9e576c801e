# shellcheck shell=bash
# NATS, twice: the system's and a current one, as they hide an expiry in different ways. Most tests
# start servers of their own, which takes a few milliseconds.

nats_version=v2.15.0

# Debian puts it where only root's PATH looks.
find_nats() { PATH=$PATH:/usr/sbin command -v nats-server; }

nats_build() {
    need_go
    GOBIN=$1 CGO_ENABLED=0 go install "github.com/nats-io/nats-server/v2@$nats_version"
}

server_install() {
    need nats-server find_nats
    cached nats_current nats "$nats_version" nats_build
}

server_start() {
    local port
    certificates
    free_port port
    launch nats "${nats_current:?}/nats-server" --addr 127.0.0.1 --port "$port" --jetstream \
        --store_dir "${scratch:?}/nats"
    await nats logged nats 'Server is ready'
    provide LEFTOFF_TEST_NATS "127.0.0.1:$port"
    provide LEFTOFF_TEST_NATS_SERVERS "$(find_nats):$nats_current/nats-server"
}
