import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Random;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;

/** Feed URL TOPIC: writes with each codec, in batches, alone and in chunks, and prints each value. */
public final class Feed {
    private Feed() {}

    public static void main(String[] arguments) throws Exception {
        Random random = new Random(1);
        try (PulsarClient client = PulsarClient.builder().serviceUrl(arguments[0]).build()) {
            for (CompressionType codec : CompressionType.values()) {
                for (boolean batches : new boolean[] {true, false}) {
                    try (Producer<byte[]> producer = client.newProducer().topic(arguments[1])
                            .compressionType(codec).compressionMinMsgBodySize(1)
                            .enableBatching(batches).enableChunking(!batches)
                            .chunkMaxMessageSize(2000).create()) {
                        for (int size : new int[] {10, 9000, 0, 300}) {
                            byte[] noise = new byte[size];
                            random.nextBytes(noise);
                            String value = codec + " " + Base64.getEncoder().encodeToString(noise);
                            producer.sendAsync(value.getBytes(StandardCharsets.UTF_8));
                            System.out.println(value);
                        }
                        producer.flush();
                    }
                }
            }
        }
    }
}
