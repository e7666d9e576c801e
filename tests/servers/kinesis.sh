# shellcheck shell=bash
# Two Kinesis emulators: kinesis-local names child shards, and kinesalite trims old records.

kinesis_files=$PWD/tests/servers/kinesis

server_install() {
    npm_install kinesis_packages kinesis "$kinesis_files"
}

server_start() {
    local emulator port
    provide LEFTOFF_TEST_KINESIS_MODULES "${kinesis_packages:?}/node_modules"
    for emulator in kinesis-local kinesalite; do
        free_port port
        launch "$emulator" node "$kinesis_files/start.cjs" "$emulator" "$port"
        await "$emulator" logged "$emulator" "listening on 127.0.0.1:$port"
        case $emulator in
        kinesis-local) provide LEFTOFF_TEST_KINESIS_LOCAL "http://127.0.0.1:$port" ;;
        kinesalite) provide LEFTOFF_TEST_KINESALITE "http://127.0.0.1:$port" ;;
        esac
    done

    # No client may look for real credentials, or fall back on the real service.
    unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_KINESIS
    provide AWS_ENDPOINT_URL "$LEFTOFF_TEST_KINESIS_LOCAL"
    provide AWS_ACCESS_KEY_ID leftoff-test
    provide AWS_SECRET_ACCESS_KEY aws-test-secret
    provide AWS_REGION us-east-1
    provide AWS_EC2_METADATA_DISABLED true
    provide AWS_CONFIG_FILE /dev/null
    provide AWS_SHARED_CREDENTIALS_FILE /dev/null
}
