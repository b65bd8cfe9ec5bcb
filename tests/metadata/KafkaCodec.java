import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.ObjectSerializationCache;
import org.apache.kafka.metadata.MetadataRecordSerde;
import org.apache.kafka.server.common.ApiMessageAndVersion;
import org.apache.kafka.server.common.MetadataVersion;

/** Reads each line of hex as a metadata record and writes it again; then lists the metadata versions. */
public class KafkaCodec {
    public static void main(String[] args) throws Exception {
        MetadataRecordSerde serde = MetadataRecordSerde.INSTANCE;
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            byte[] bytes = HexFormat.of().parseHex(line);
            ApiMessageAndVersion record = serde.read(new ByteBufferAccessor(ByteBuffer.wrap(bytes)), bytes.length);
            ObjectSerializationCache cache = new ObjectSerializationCache();
            ByteBuffer output = ByteBuffer.allocate(serde.recordSize(record, cache));
            serde.write(record, cache, new ByteBufferAccessor(output));
            System.out.println(
                "record " + record.message().getClass().getSimpleName() + " " + HexFormat.of().formatHex(output.array()));
        }
        for (MetadataVersion version : MetadataVersion.VERSIONS) {
            if (version.isProduction()) {
                System.out.println("level " + version.featureLevel() + " " + version.version() + " "
                    + version.registerBrokerRecordVersion() + " " + version.partitionRecordVersion());
            }
        }
    }
}
