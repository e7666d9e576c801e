# shellcheck shell=bash
# MinIO. The tests set their own AWS_* variables, and start private servers for TLS and outages.

s3_minio_version=2025.01.20.14.49.07

s3_fill() {
    has micromamba || die "micromamba is missing. Install it, or put MinIO's minio on the PATH."
    micromamba create --yes --quiet --no-rc --root-prefix "${cache:?}/mamba" --prefix "$1/env" \
        --override-channels --channel conda-forge "minio-server=$s3_minio_version"
}

server_install() {
    if has minio; then
        s3_minio=$(command -v minio)
    else
        cached s3_packages minio "$s3_minio_version" s3_fill
        s3_minio=${s3_packages:?}/env/bin/minio
    fi
}

server_start() {
    local port
    certificates
    free_port port
    launch minio "$PWD/tests/servers/s3/minio" "$s3_minio" "$port" "${scratch:?}/minio"
    await minio logged minio 'API: http'
    provide LEFTOFF_TEST_S3 "http://127.0.0.1:$port"
    provide LEFTOFF_TEST_MINIO "$s3_minio"
}
