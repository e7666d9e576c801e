# shellcheck shell=bash
# Postgres, with logical decoding and TLS: the newest that the system's packages have installed, and
# version 18 from conda-forge.

postgres_installed() { compgen -G '/usr/lib/postgresql/*/bin/initdb'; }

server_install() {
    need postgresql postgres_installed
    conda_install postgres_18 postgresql=18
}

# postgres_start NAME PROGRAMS: its settings start with LEFTOFF_TEST_NAME.
postgres_start() {
    local port
    free_port port
    launch "$1" tests/servers/postgres/start.sh "$2" "${scratch:?}/$1" "$port"
    await "$1" logged "$1" 'ready to accept connections'
    provide "LEFTOFF_TEST_${1^^}_PROGRAMS" "$2"
    provide "LEFTOFF_TEST_${1^^}_PORT" "$port"
}

server_start() {
    certificates
    postgres_start postgres "$(dirname "$(postgres_installed | sort -V | tail -n 1)")"
    postgres_start postgres_18 "${postgres_18:?}/bin"
}
