# shellcheck shell=bash
# The steps of tests/release that try the Debian packages.

# inside COMMAND...: runs it in the clean root, with a /proc that ends with it.
inside() {
    unshare --mount --pid --fork --mount-proc --root "${scratch:?}/debian" \
        env --ignore-environment PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"
}

as_leftoff() { inside setpriv --reuid leftoff --regid leftoff --init-groups leftoff "$@"; }

archives_the_log_of_dpkg() {
    as_leftoff run /etc/leftoff/leftoff.toml --once
    zstd -dc "$scratch"/debian/var/lib/leftoff/dpkg/*.zst | jq -r .value |
        diff - "$scratch/debian/var/log/dpkg.log"
}

amd64() {
    local package release base file
    ((EUID == 0)) || die "the step amd64 makes a Debian root, and so needs root"
    need debootstrap has debootstrap
    need zstd has zstd
    need jq has jq
    package=$(deploy/package amd64)
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    cached base debian "$release" debootstrap --variant=minbase "$release"
    cp -a "$base" "$scratch/debian"
    cp /etc/hosts /etc/resolv.conf "$scratch/debian/etc/"
    cp "$package" "$scratch/debian/leftoff.deb"

    inside apt-get install -qq -y --no-install-recommends /leftoff.deb >/dev/null
    for file in man/man1/leftoff-run.1.gz bash-completion/completions/leftoff leftoff/alerts.yml; do
        [[ -s $scratch/debian/usr/share/$file ]] || die "the package lacks $file"
    done
    archives_the_log_of_dpkg

    inside apt-get install -qq -y --no-install-recommends systemd man-db procps >/dev/null
    # It exits 0 despite a key that it does not know, so any output is a failure.
    inside systemd-analyze verify leftoff.service 2>&1 | diff /dev/null -
    inside systemd-analyze security --offline=true --threshold=25 leftoff.service | tail -n 1

    # A lost store would make the last run repeat the log, or refuse the folder.
    inside apt-get purge -qq -y leftoff >/dev/null
    [[ ! -e $scratch/debian/usr/bin/leftoff && -s $scratch/debian/var/lib/leftoff/state/state.redb ]] ||
        die "a purge must remove the command and keep the store"
    inside apt-get install -qq -y /leftoff.deb >/dev/null
    archives_the_log_of_dpkg
}

arm64() {
    local package leftoff=(qemu-aarch64 "$scratch/arm64/usr/bin/leftoff")
    need zstd has zstd
    need jq has jq
    package=$(deploy/package arm64)
    [[ $(dpkg-deb --field "$package" Architecture) == arm64 ]]
    dpkg-deb --extract "$package" "$scratch/arm64"
    git archive HEAD samples | tar -x -C "$scratch/arm64"
    cd "$scratch/arm64/samples" || return
    "${leftoff[@]}" run leftoff.toml --once
    "${leftoff[@]}" run leftoff.toml --once
    jq -r .value access.jsonl | diff - access.log
    zstd -dc archive/*.zst | jq -r .value | diff - app.log
}
