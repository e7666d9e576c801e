# shellcheck shell=bash
# Installs what the tests need and the machine lacks. Nothing is written inside the tree.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/leftoff-tests
mkdir -p "$cache"

say() { printf '%s: %s\n' "$0" "$*" >&2; }

die() {
    say "$@"
    exit 1
}

has() { command -v "$1" >/dev/null; }

# locked FILE COMMAND...: runs COMMAND while no other copy of the tests holds FILE.
locked() {
    local lock
    exec {lock}>"$1"
    flock "$lock"
    "${@:2}"
    # A daemon that COMMAND left behind, such as a compiler cache, would otherwise keep the lock.
    flock --unlock "$lock"
    exec {lock}>&-
}

# need PACKAGE CHECK...: installs the Debian PACKAGE unless the command CHECK succeeds.
need() {
    local package=$1
    shift
    "$@" &>/dev/null && return
    if ((EUID != 0)) || ! has apt-get; then
        die "$package is missing. On Debian or Ubuntu: sudo apt-get install $package"
    fi
    say "installing $package"
    locked "$cache/apt.lock" apt_install "$package"
    hash -r
    "$@" &>/dev/null || die "$package is installed, but this check still fails: $*"
}

apt_install() {
    [[ ${apt_updated:-} ]] || apt-get update -qq >&2
    apt_updated=1
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1" >&2
}

# cached VARIABLE NAME PIN COMMAND...: sets VARIABLE to a folder that `COMMAND... FOLDER` filled,
# once for each NAME and PIN. PIN is any text that fixes the contents: a version, a lock file.
cached() {
    local digest
    digest=$(sha256sum <<<"$3")
    printf -v "$1" %s "$cache/$2-${digest:0:12}"
    locked "${!1}.lock" fill_once "${!1}" "${@:4}"
}

# The mark comes last, so that an interrupted download is never taken for a whole one.
fill_once() {
    [[ -e $1/.complete ]] && return
    say "installing $1"
    rm -rf "$1"
    mkdir "$1"
    "${@:2}" "$1" >&2
    touch "$1/.complete"
}

# npm_install VARIABLE NAME PROJECT: sets VARIABLE to a folder with PROJECT's node_modules.
npm_install() {
    need nodejs has node
    cached "$1" "$2" "$(<"$3/package-lock.json")" npm_fill "$3"
}

npm_fill() {
    need npm has npm
    cp "$1/package.json" "$1/package-lock.json" "$2"
    (cd "$2" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
}

# conda_install VARIABLE NAME=VERSION: sets VARIABLE to a prefix with that package of conda-forge.
conda_install() {
    cached "$1" "${2%=*}" "$2" conda_fill "$2"
    printf -v "$1" %s "${!1}/env"
}

conda_fill() {
    has micromamba || die "${1%=*} is missing. Install it, or micromamba, which can fetch it."
    micromamba create --yes --quiet --no-rc --root-prefix "$cache/mamba" --prefix "$2/env" \
        --override-channels --channel conda-forge "$1"
}

# cargo_install NAME@VERSION: puts that crate's programs on the path.
cargo_install() {
    local installed
    cached installed "${1%@*}" "$1" cargo install --quiet --locked --debug "$1" --root
    PATH=$installed/bin:$PATH
}

need_go() {
    local go
    go version 2>/dev/null | grep -qE ' go1\.(2[6-9]|[3-9][0-9])' && return
    conda_install go go-nocgo=1.26
    PATH=$go/bin:$PATH
}

need_java() { need default-jre-headless has_java; }

has_java() { java --version | grep -E '^[a-z]+ (1[7-9]|[2-9][0-9])'; }

# maven_install VARIABLE NAME POM: sets VARIABLE to a folder with the jars that POM depends on.
maven_install() {
    need_java
    cached "$1" "$2" "$(<"$3")" maven_fill "$3"
}

maven_fill() {
    need maven has mvn
    mvn --batch-mode --quiet --file "$1" -DoutputDirectory="$2" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
}

# pip_install VARIABLE NAME REQUIREMENTS: sets VARIABLE to a virtual environment that has them.
pip_install() {
    need python3 has python3
    cached "$1" "$2" "$(python3 --version && cat "$3")" pip_fill "$3"
}

pip_fill() {
    need python3-venv python3 -c 'import ensurepip'
    python3 -m venv "$2"
    "$2/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
}

# The programs that rotate and pack logs, and that read outputs, in the tests with no server.
need_peers() {
    # Debian keeps logrotate in a folder that only root's path has. The tests look there too.
    need logrotate env PATH="$PATH:/usr/sbin" logrotate --version
    need xz-utils has xz
    need zstd has zstd
    need bzip2 has bzip2
    need python3 has python3
    need sqlite3 has sqlite3
    need_promtool
}

# It is taken out of Debian's package, since installing that would start a server.
need_promtool() {
    local unpacked
    has promtool && return
    cached unpacked promtool prometheus deb_fill prometheus
    PATH=$unpacked/usr/bin:$PATH
}

deb_fill() {
    (cd "$2" && { apt-get download "$1" || { apt-get update -qq && apt-get download "$1"; }; })
    dpkg-deb --extract "$2"/*.deb "$2"
    rm "$2"/*.deb
}

has_header() { cc -E -x c - <<<"#include <$1>"; }

# What rdkafka needs to build librdkafka.
need_c_toolchain() {
    need build-essential has cc
    need build-essential has c++
    need make has make
    need pkg-config has pkg-config
    need zlib1g-dev has_header zlib.h
    need libssl-dev has_header openssl/ssl.h
}
