import java.util.*;
import java.util.regex.*;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.runtime.*;
import org.apache.kafka.connect.runtime.distributed.DistributedConfig;

/** Prints each property of Kafka's clients with values that they accept, and then those of its servers. */
public class Names {
    public static void main(String[] arguments) throws Exception {
        var ofClients = new TreeSet<String>();
        for (var all : List.of(AdminClientConfig.configDef(), ProducerConfig.configDef(), ConsumerConfig.configDef())) {
            for (var key : all.configKeys().values()) {
                ofClients.add(key.name);
                System.out.println(key.name + "\t" + String.join("\t", accepted(key)));
            }
        }
        var workers = DistributedConfig.class.getDeclaredMethod("config", org.apache.kafka.connect.runtime.distributed.Crypto.class);
        workers.setAccessible(true);
        var connect = (ConfigDef) workers.invoke(null, org.apache.kafka.connect.runtime.distributed.Crypto.SYSTEM);
        for (var all : List.of(kafka.server.KafkaConfig.configDef(), connect, SinkConnectorConfig.configDef(), SourceConnectorConfig.configDef())) {
            for (var key : all.configKeys().values()) {
                if (!ofClients.contains(key.name)) {
                    System.out.println(key.name + "\t" + text(key));
                }
            }
        }
    }

    static String text(ConfigDef.ConfigKey key) {
        if (!key.hasDefault() || key.defaultValue == null) {
            return "";
        }
        return ConfigDef.convertToString(key.defaultValue, key.type).replace("class ", "");
    }

    /** Its default, and what its validator takes of its own words and of the ends of its type. */
    static Set<String> accepted(ConfigDef.ConfigKey key) {
        var values = new LinkedHashSet<String>();
        var candidates = new ArrayList<>(List.of("" + Integer.MAX_VALUE, "" + Long.MAX_VALUE));
        if (key.type == ConfigDef.Type.BOOLEAN) {
            candidates.addAll(List.of("true", "FALSE"));
        } else if (key.validator != null) {
            Pattern.compile("-?\\w+(\\.\\d+)?").matcher(key.validator.toString()).results().forEach(it -> candidates.add(it.group()));
        } else if (key.type == ConfigDef.Type.STRING || key.type == ConfigDef.Type.PASSWORD) {
            candidates.clear();
        }
        for (var candidate : key.type == ConfigDef.Type.LIST ? List.<String>of() : candidates) {
            try {
                var value = ConfigDef.parseType(key.name, candidate, key.type);
                if (key.validator != null) {
                    key.validator.ensureValid(key.name, value);
                }
                values.add(candidate);
            } catch (RuntimeException refused) {
                continue;
            }
        }
        if (values.isEmpty() || !text(key).isEmpty()) {
            values.add(text(key));
        }
        return values;
    }
}
