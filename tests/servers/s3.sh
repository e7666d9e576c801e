# shellcheck shell=bash
# MinIO. The tests set their own AWS_* variables, and start private servers for TLS and outages.

s3_minio_version=2025.01.20.14.49.07

server_install() {
    if has minio; then
        s3_minio=$(command -v minio)
    else
        conda_install s3_packages "minio-server=$s3_minio_version"
        s3_minio=${s3_packages:?}/bin/minio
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
