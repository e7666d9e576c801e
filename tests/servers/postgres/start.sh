#!/usr/bin/env bash
# start.sh PROGRAMS FOLDER PORT [SETTING=VALUE...]: becomes a Postgres server, whose cluster in FOLDER is
# made the first time. The user `admin` needs no password.
set -euo pipefail
programs=$1 folder=$2 port=$3 tls=${LEFTOFF_TEST_TLS:?}

# Postgres refuses to run as root.
as_owner=(setpriv --pdeathsig KILL)
# The programs may be under root's home, so it keeps the right to read there.
if ((EUID == 0)); then
    as_owner+=(--reuid postgres --regid postgres --clear-groups)
    as_owner+=(--inh-caps +dac_read_search --ambient-caps +dac_read_search --securebits +no_setuid_fixup)
fi

mkdir -p "$folder"
cd "$folder"
if [[ ! -e data ]]; then
    install -m 600 "$tls"/{ca.pem,server.pem,server.key} .
    cat >hba.conf <<END
host    all,replication admin 127.0.0.1/32 trust
hostnossl all plain 127.0.0.1/32 trust
hostssl all plain 127.0.0.1/32 reject
hostssl all reader 127.0.0.1/32 cert
host    all hashed 127.0.0.1/32 md5
host    all clear  127.0.0.1/32 password
host    all all    127.0.0.1/32 scram-sha-256
END
    if ((EUID == 0)); then chown -R postgres: .; fi
    "${as_owner[@]}" "$programs/initdb" --no-sync --no-locale -E UTF8 -U admin -A reject data
fi

settings=(
    listen_addresses=127.0.0.1 "port=$port" unix_socket_directories= "hba_file=$PWD/hba.conf"
    ssl=on "ssl_ca_file=$PWD/ca.pem" "ssl_cert_file=$PWD/server.pem" "ssl_key_file=$PWD/server.key"
    wal_level=logical max_wal_senders=100 max_replication_slots=200
    fsync=off shared_buffers=16MB jit=off autovacuum=off dynamic_shared_memory_type=mmap
    "${@:4}"
)
exec "${as_owner[@]}" "$programs/postgres" -D data "${settings[@]/#/--}"
