# shellcheck shell=bash
# Apache Kafka: one KRaft node with a PLAINTEXT, an SSL and a SASL_SSL listener.

kafka_files=$PWD/tests/servers/kafka

server_install() {
    need openssl has openssl
    maven_install kafka_jars kafka "$kafka_files/pom.xml"
}

server_start() {
    local dir=${scratch:?}/kafka plain ssl sasl controller user=reader password=kafka-test-secret
    local jvm=(java "@$kafka_files/jvm.args" "-Djava.io.tmpdir=$dir" -cp "${kafka_jars:?}/*")
    local security=org.apache.kafka.common.security
    mkdir "$dir"
    free_port plain
    free_port ssl
    free_port sasl
    free_port controller

    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
        -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1 \
        -keyout "$dir/key.pem" -out "$dir/certificate.pem" &>"$scratch/logs/kafka-setup.log"
    cat "$dir/key.pem" "$dir/certificate.pem" >"$dir/keystore.pem"

    cat "$kafka_files/node.properties" - >"$dir/node.properties" <<END
process.roles=broker,controller
node.id=1
log.dirs=$dir/data
controller.quorum.voters=1@127.0.0.1:$controller
listeners=PLAINTEXT://127.0.0.1:$plain,SSL://127.0.0.1:$ssl,\
SASL_SSL://127.0.0.1:$sasl,CONTROLLER://127.0.0.1:$controller
ssl.keystore.type=PEM
ssl.keystore.location=$dir/keystore.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,OAUTHBEARER
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required;
listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=60000
listener.name.sasl_ssl.plain.sasl.jaas.config=\
$security.plain.PlainLoginModule required user_$user="$password";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
# A lone broker that is fenced for a late heartbeat would only fail tests on a busy machine.
broker.session.timeout.ms=120000
END
    "${jvm[@]}" kafka.tools.StorageTool format --config "$dir/node.properties" \
        --cluster-id "$(openssl rand -hex 10)AA" \
        --add-scram "SCRAM-SHA-256=[name=$user,password=$password]" &>>"$scratch/logs/kafka-setup.log"
    launch kafka "${jvm[@]}" kafka.Kafka "$dir/node.properties"
    await kafka logged kafka 'Kafka Server started'

    provide LEFTOFF_TEST_KAFKA "127.0.0.1:$plain"
    provide LEFTOFF_TEST_KAFKA_SSL "127.0.0.1:$ssl"
    provide LEFTOFF_TEST_KAFKA_SASL_SSL "127.0.0.1:$sasl"
    provide LEFTOFF_TEST_KAFKA_CA "$dir/certificate.pem"
    provide LEFTOFF_TEST_KAFKA_USER "$user"
    provide LEFTOFF_TEST_KAFKA_PASSWORD "$password"
    provide LEFTOFF_TEST_KAFKA_JARS "$kafka_jars"
}
