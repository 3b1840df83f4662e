import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.TextFormat;
import io.apicurio.registry.utils.protobuf.schema.FileDescriptorUtils;
import io.apicurio.registry.utils.protobuf.schema.ProtobufFile;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.net.Proxy;
import java.net.URL;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.common.utils.ByteUtils;

/**
 * Confluent's framing around the Java libraries of Avro and Protobuf. The first argument is the
 * registry, and each other is a command that prints one line:
 *
 * <pre>
 * read HEX                      the content, as JSON or as Protobuf's name and text
 * avro SUBJECT JSON             the bytes, in hex
 * protobuf SUBJECT INDEXES TEXT the same, for the message at these indexes, such as 1,0
 * </pre>
 */
public class Peer {
    static String registry;

    public static void main(String[] arguments) throws Exception {
        registry = arguments[0];
        for (String command : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            String[] words = command.split(" ", 3);
            System.out.println(words[0].equals("read")
                ? read(ByteBuffer.wrap(HexFormat.of().parseHex(words[1])))
                : HexFormat.of().formatHex(write(words[0], words[1], words[2])));
        }
    }

    static String read(ByteBuffer bytes) throws Exception {
        if (bytes.get() != 0) throw new IllegalArgumentException("no magic byte");
        JsonNode entry = get("/schemas/ids/" + bytes.getInt());
        if (!entry.path("schemaType").asText().equals("PROTOBUF")) {
            var decoder = DecoderFactory.get().binaryDecoder(rest(bytes), null);
            Object datum = new GenericDatumReader<>(avro(entry, new Schema.Parser())).read(null, decoder);
            if (!decoder.isEnd()) throw new IllegalArgumentException("bytes are left over");
            return datum.toString();
        }
        int[] indexes = new int[ByteUtils.readVarint(bytes)];
        Arrays.setAll(indexes, level -> ByteUtils.readVarint(bytes));
        Descriptor type = message(entry, indexes.length == 0 ? new int[] {0} : indexes);
        return type.getFullName() + " " + TextFormat.shortDebugString(DynamicMessage.parseFrom(type, rest(bytes)));
    }

    static byte[] write(String format, String subject, String content) throws Exception {
        JsonNode entry = get("/subjects/" + subject + "/versions/latest");
        var bytes = new ByteArrayOutputStream();
        var out = new DataOutputStream(bytes);
        out.writeByte(0);
        out.writeInt(entry.get("id").asInt());
        if (format.equals("avro")) {
            Schema schema = avro(entry, new Schema.Parser());
            Object datum = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, content));
            new GenericDatumWriter<>(schema).write(datum, EncoderFactory.get().directBinaryEncoder(out, null));
        } else {
            String[] words = content.split(" ", 2);
            int[] indexes = Arrays.stream(words[0].split(",")).mapToInt(Integer::parseInt).toArray();
            ByteUtils.writeVarint(indexes.length, out);
            for (int index : indexes) ByteUtils.writeVarint(index, out);
            var builder = DynamicMessage.newBuilder(message(entry, indexes));
            TextFormat.merge(words[1], builder);
            builder.build().writeTo(out);
        }
        return bytes.toByteArray();
    }

    static Schema avro(JsonNode entry, Schema.Parser parser) throws Exception {
        for (JsonNode reference : entry.path("references")) {
            if (!parser.getTypes().containsKey(reference.get("name").asText())) {
                avro(get("/subjects/" + reference.get("subject").asText() + "/versions/" + reference.get("version")), parser);
            }
        }
        return parser.parse(entry.get("schema").asText());
    }

    static Descriptor message(JsonNode entry, int[] indexes) throws Exception {
        var file = ProtobufFile.toProtoFileElement(entry.get("schema").asText());
        List<Descriptor> types = FileDescriptorUtils.protoFileToFileDescriptor(file).getMessageTypes();
        Descriptor type = null;
        for (int index : indexes) {
            type = types.get(index);
            types = type.getNestedTypes();
        }
        return type;
    }

    static byte[] rest(ByteBuffer bytes) {
        return Arrays.copyOfRange(bytes.array(), bytes.position(), bytes.limit());
    }

    static JsonNode get(String path) throws Exception {
        try (var body = new URL(registry + path).openConnection(Proxy.NO_PROXY).getInputStream()) {
            return new ObjectMapper().readTree(body);
        }
    }
}
