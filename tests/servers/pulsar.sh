# shellcheck shell=bash
# Apache Pulsar, standalone: a plain and a TLS listener, with token, password and certificate logins.

pulsar_files=$PWD/tests/servers/pulsar

pulsar_base64url() { basenc --base64url --wrap=0 | tr -d =; }

# pulsar_token KEY ROLE: prints a JSON web token.
pulsar_token() {
    local claims
    claims=$(printf '{"alg":"HS256"}' | pulsar_base64url).$(printf '{"sub":"%s"}' "$2" | pulsar_base64url)
    printf %s "$claims."
    printf %s "$claims" | openssl dgst -sha256 -hmac "$1" -binary | pulsar_base64url
}

# pulsar_is_ready PORT: whether the namespace that standalone makes last of all is there.
pulsar_is_ready() {
    curl --noproxy '*' --fail --max-time 20 "http://127.0.0.1:$1/admin/v2/namespaces/pulsar/system"
}

pulsar_build_feed() {
    need default-jdk-headless has javac
    javac -Xlint:all,-path,-classfile -Werror -proc:none -cp "${pulsar_jars:?}/*" -d "$1" "$pulsar_files/Feed.java"
}

server_install() {
    # The pulsar crate runs it to build.
    need protobuf-compiler has protoc
    need openssl has openssl
    need curl has curl
    maven_install pulsar_jars pulsar "$pulsar_files/pom.xml"
    cached pulsar_feed pulsar-feed "$(<"$pulsar_files/Feed.java")" pulsar_build_feed
}

server_start() {
    local dir=${scratch:?}/pulsar plain ssl web bookie key password=pulsar-test-secret
    local provider=org.apache.pulsar.broker.authentication.AuthenticationProvider
    mkdir "$dir"
    free_port plain
    free_port ssl
    free_port web
    free_port bookie
    certificates
    key=$(openssl rand -hex 32)
    printf %s "$key" >"$dir/token.key"
    echo "reader:$(openssl passwd -apr1 "$password")" >"$dir/passwords"

    cat "$pulsar_files/standalone.conf" - >"$dir/standalone.conf" <<END
brokerServicePort=$plain
brokerServicePortTls=$ssl
webServicePort=$web
tlsCertificateFilePath=$scratch/tls/server.pem
tlsKeyFilePath=$scratch/tls/server.key
tlsTrustCertsFilePath=$scratch/tls/ca.pem
authenticationProviders=${provider}Token,${provider}Basic,${provider}Tls
tokenSecretKey=file://$dir/token.key
basicAuthConf=$dir/passwords
END
    launch pulsar env --chdir "$dir" java "@$pulsar_files/jvm.args" "-Djava.io.tmpdir=$dir" \
        -cp "${pulsar_jars:?}/*" org.apache.pulsar.PulsarStandaloneStarter \
        --config "$dir/standalone.conf" --bookkeeper-port "$bookie" \
        --no-functions-worker --no-stream-storage
    await pulsar pulsar_is_ready "$web"

    provide LEFTOFF_TEST_PULSAR "127.0.0.1:$plain"
    provide LEFTOFF_TEST_PULSAR_SSL "127.0.0.1:$ssl"
    provide LEFTOFF_TEST_PULSAR_WEB "127.0.0.1:$web"
    provide LEFTOFF_TEST_PULSAR_TOKEN "$(pulsar_token "$key" reader)"
    provide LEFTOFF_TEST_PULSAR_FEED "${pulsar_feed:?}:$pulsar_jars/*"
    provide LEFTOFF_TEST_PULSAR_PASSWORD "$password"
}
