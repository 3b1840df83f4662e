import java.io.*;
import java.nio.file.*;
import java.util.*;
import java.util.stream.*;
import org.apache.kafka.common.metrics.*;
import org.apache.kafka.server.authorizer.AuthorizableRequestContext;
import org.apache.kafka.server.telemetry.*;
import org.apache.kafka.shaded.io.opentelemetry.proto.common.v1.KeyValue;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.*;

/** A broker plug-in that writes a line for each data point that a client pushes (KIP-714). */
@SuppressWarnings("removal")
public class Reporter implements MetricsReporter, ClientTelemetry {
    private Path file;

    public void configure(Map<String, ?> settings) { file = Path.of((String) settings.get("reporter.file")); }
    public void init(List<KafkaMetric> metrics) {}
    public void metricChange(KafkaMetric metric) {}
    public void metricRemoval(KafkaMetric metric) {}
    public void close() {}
    public ClientTelemetryReceiver clientReceiver() { return this::write; }

    private synchronized void write(AuthorizableRequestContext context, ClientTelemetryPayload payload) {
        try {
            var lines = new ArrayList<String>();
            for (var resource : MetricsData.parseFrom(payload.data()).getResourceMetricsList())
                for (var scope : resource.getScopeMetricsList())
                    for (var metric : scope.getMetricsList()) {
                        var points = metric.hasSum() ? metric.getSum().getDataPointsList() : metric.getGauge().getDataPointsList();
                        var kind = metric.hasSum() ? metric.getSum().getAggregationTemporality().name() : "GAUGE";
                        for (var point : points)
                            lines.add(String.join("\t", context.clientId(), metric.getName(), kind,
                                "" + (point.getAsDouble() + point.getAsInt()), labels(point.getAttributesList()),
                                labels(resource.getResource().getAttributesList()), "" + payload.isTerminating()));
                    }
            Files.write(file, lines, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static String labels(List<KeyValue> labels) {
        return labels.stream().map(it -> it.getKey() + "=" + it.getValue().getStringValue()).collect(Collectors.joining(","));
    }
}
