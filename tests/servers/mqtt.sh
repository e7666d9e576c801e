# shellcheck shell=bash
# Mosquitto. Most tests start a broker of their own, which takes a few milliseconds.

# Debian puts it where only root's PATH looks.
find_mosquitto() { PATH=$PATH:/usr/sbin command -v mosquitto; }

server_install() {
    need mosquitto find_mosquitto
    need mosquitto has mosquitto_passwd
    need openssl has openssl
}

server_start() {
    local port program
    program=$(find_mosquitto)
    certificates
    free_port port
    # Mosquitto's own change of user would keep it alive after a SIGKILL of this script.
    printf '%s\n' "user root" "listener $port 127.0.0.1" "allow_anonymous true" \
        >"${scratch:?}/mosquitto.conf"
    launch mqtt "$program" -c "$scratch/mosquitto.conf"
    await mqtt logged mqtt ' running'
    provide LEFTOFF_TEST_MQTT "127.0.0.1:$port"
    provide LEFTOFF_TEST_MOSQUITTO "$program"
}
