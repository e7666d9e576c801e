# shellcheck shell=bash
# The newest Postgres that the system's packages have installed, with logical decoding and TLS.

postgres_installed() { compgen -G '/usr/lib/postgresql/*/bin/initdb'; }

server_install() {
    need postgresql postgres_installed
}

server_start() {
    local port programs
    programs=$(dirname "$(postgres_installed | sort -V | tail -n 1)")
    provide LEFTOFF_TEST_POSTGRES_PROGRAMS "$programs"
    certificates
    free_port port
    launch postgres tests/servers/postgres/start.sh "${scratch:?}/postgres" "$port"
    await postgres logged postgres 'ready to accept connections'
    provide LEFTOFF_TEST_POSTGRES_PORT "$port"
}
