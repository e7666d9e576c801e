# shellcheck shell=bash
# Starts servers in a scratch folder, and stops them however the script ends.

: "${cache:?source install.sh first}"
scratch=$(mktemp -d "${TMPDIR:-/tmp}/leftoff.XXXXXX")
# A test that runs the tool as another user must be able to reach its own folder.
chmod 711 "$scratch"
mkdir -p "$scratch/logs" "$cache/ports"
declare -A pids=()
provided=()

# Each process leads a group of its own, so that its children end with it.
stop_all() {
    local status=$? pid tick
    trap '' INT TERM HUP
    set +e
    {
        for pid in "${pids[@]}"; do kill -TERM -- "-$pid"; done
        for pid in "${pids[@]}"; do
            for ((tick = 0; tick < 30; tick++)); do
                kill -0 "$pid" || break
                sleep 0.1
            done
            kill -KILL -- "-$pid"
            wait "$pid"
        done
    } 2>/dev/null
    if ((status > 0 && status < 128)) && [[ $(ls "$scratch/logs") ]]; then
        find "$scratch" -mindepth 1 -maxdepth 1 ! -name logs -exec rm -rf {} +
        say "the servers' logs are in $scratch/logs"
    else
        rm -rf "$scratch"
    fi
    exit "$status"
}
trap stop_all EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# background NAME COMMAND...: the kernel ends COMMAND even if this script gets SIGKILL.
background() {
    set -m
    setpriv --pdeathsig KILL -- "${@:2}" </dev/null &
    set +m
    pids[$1]=$!
}

# launch NAME COMMAND...: starts a server, with its output in its log.
launch() { background "$@" &>"$scratch/logs/$1.log"; }

# logged NAME TEXT: whether the server's log holds TEXT.
logged() { grep -qF -- "$2" "$scratch/logs/$1.log"; }

# await NAME CHECK...: waits until the command CHECK succeeds. Fails if the server ends first.
await() {
    local deadline=$((SECONDS + 180))
    until "${@:2}" &>/dev/null; do
        if ! kill -0 "${pids[$1]}" 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 30 "$scratch/logs/$1.log" >&2
            die "$1 did not start"
        fi
        sleep 0.2
    done
}

# provide VARIABLE VALUE: exports a setting to the tests. `--serve` prints it.
provide() {
    export "$1=$2"
    provided+=("$1")
}

# free_port VARIABLE: reserves a port until this script ends. tests/src/server.rs keeps to the same
# rule: a lock file for each port, below the range that the kernel gives to outgoing connections.
free_port() {
    local candidate lock try
    for ((try = 0; try < 1000; try++)); do
        candidate=$((10000 + RANDOM % 20000))
        exec {lock}>"$cache/ports/$candidate"
        if flock --nonblock "$lock" &&
            ! grep -qs "^ *[0-9]*: [0-9A-F]*:$(printf %04X "$candidate") " /proc/net/tcp{,6}; then
            printf -v "$1" %s "$candidate"
            return
        fi
        exec {lock}>&-
    done
    die "found no free port from 10000 to 29999"
}

# certificates: makes `$scratch/tls` once. `ca.pem` signs `server.pem` (127.0.0.1 and localhost)
# and `client.pem` (the user `reader`), whose keys are `server.key` and `client.key`.
certificates() {
    local dir=$scratch/tls who name usage
    local request=(openssl req -newkey rsa:2048 -nodes -x509 -days 30)
    [[ -e $dir ]] && return
    need openssl has openssl
    mkdir "$dir"
    "${request[@]}" -subj /CN=leftoff-test-ca -keyout "$dir/ca.key" -out "$dir/ca.pem" 2>/dev/null
    for who in server:localhost:serverAuth client:reader:clientAuth; do
        IFS=: read -r who name usage <<<"$who"
        "${request[@]}" -subj "/CN=$name" -CA "$dir/ca.pem" -CAkey "$dir/ca.key" \
            -addext basicConstraints=critical,CA:FALSE -addext "extendedKeyUsage=$usage" \
            -addext subjectAltName=IP:127.0.0.1,DNS:localhost \
            -keyout "$dir/$who.key" -out "$dir/$who.pem" 2>/dev/null
    done
    # Some servers drop root before they read their key.
    chmod -R a+rX "$dir"
    provide LEFTOFF_TEST_TLS "$dir"
}

provide LEFTOFF_TEST_PORT_LOCKS "$cache/ports"
