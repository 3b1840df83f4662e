import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.*;

/** The Java client on the workload of workload/src/lib.rs. It warms the JIT first, on the topic named by warm=. */
public class Peer {
    static final Map<String, String> args = new HashMap<>(Map.of("brokers", "127.0.0.1:19092", "topic", "bench",
        "parts", "6", "n", "1000000", "size", "100", "acks", "-1", "linger", "5", "batch", "262144", "codec", "none"));
    static final byte[] pool = events();
    static long seed, started, cpuAtStart;
    static final List<Header> HEADERS = List.of(
        new RecordHeader("traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01".getBytes()),
        new RecordHeader("content-type", "application/json".getBytes()));
    static int parts, size;
    static boolean keyed;

    public static void main(String[] argv) throws Exception {
        for (String a : argv) if (a.contains("=")) args.put(a.split("=")[0], a.split("=")[1]);
        parts = Integer.parseInt(args.get("parts"));
        size = Integer.parseInt(args.get("size"));
        keyed = args.containsKey("keyed");
        int n = Integer.parseInt(args.get("n"));
        String topic = args.get("topic");
        long[] micros = {};
        switch (argv[1]) {
            case "produce" -> { produce(args.getOrDefault("warm", "warm"), n); produce(topic, n); }
            case "transact" -> { transact(args.getOrDefault("warm", "warm"), n); transact(topic, n); }
            case "consume" -> { consume(topic, n); consume(topic, n); }
            case "sweep" -> {
                sweep(args.getOrDefault("warm", "warm"), 600_000, 300_000);
                micros = sweep(topic, n, Integer.parseInt(args.get("rate")));
            }
            default -> micros = latency(topic, n);
        }
        report(n, micros);
        Runtime.getRuntime().halt(0);
    }

    static Map<String, Object> tls() {
        if (!args.containsKey("ca")) return Map.of();
        return Map.of("security.protocol", "SSL", "ssl.truststore.type", "PEM", "ssl.truststore.location", args.get("ca"));
    }

    static KafkaProducer<byte[], Slice> producer(Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.put("bootstrap.servers", args.get("brokers"));
        if (!args.containsKey("defaults")) settings.putAll(Map.of("acks", args.get("acks"),
            "linger.ms", args.get("linger"), "batch.size", args.get("batch"), "compression.type", args.get("codec"),
            "enable.idempotence", args.get("acks").equals("-1"), "send.buffer.bytes", -1, "receive.buffer.bytes", -1,
            "enable.metrics.push", false));
        settings.putAll(tls());
        return new KafkaProducer<>(settings, new ByteArraySerializer(), (t, v) -> v.copy());
    }

    record Slice(int at) {
        byte[] copy() { return Arrays.copyOfRange(pool, at, at + size); }
    }

    static void send(KafkaProducer<byte[], Slice> p, String topic, long i) {
        var value = new Slice((int) (i * size % (pool.length - size)));
        int keyAt = (int) (i & 0xffff) * 24;
        ProducerRecord<byte[], Slice> record = keyed
            ? new ProducerRecord<>(topic, null, Arrays.copyOfRange(pool, keyAt, keyAt + 24), value, HEADERS)
            : new ProducerRecord<>(topic, (int) (i % parts), null, value);
        p.send(record, (m, e) -> {
            if (e != null) { e.printStackTrace(); Runtime.getRuntime().halt(1); }
        });
    }

    static KafkaConsumer<java.nio.ByteBuffer, java.nio.ByteBuffer> consumer(String topic) {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", args.get("brokers"), "auto.offset.reset", "earliest"));
        if (!args.containsKey("defaults"))
            settings.putAll(Map.of("max.poll.records", 10_000, "receive.buffer.bytes", -1, "enable.metrics.push", false));
        settings.putAll(tls());
        var c = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        var all = new ArrayList<TopicPartition>();
        for (int p = 0; p < parts; p++) all.add(new TopicPartition(topic, p));
        c.assign(all);
        all.forEach(c::position);
        return c;
    }

    static void produce(String topic, int n) {
        var p = producer(Map.of());
        for (int i = 0; i < parts; i++) send(p, topic, i);
        p.flush();
        startMeter();
        for (int i = 0; i < n; i++) send(p, topic, i);
        p.flush();
    }

    static void transact(String topic, int n) {
        var p = producer(Map.of("transactional.id", topic, "retry.backoff.ms", 1));
        p.initTransactions();
        transaction(p, topic, 0);
        startMeter();
        for (int first = 0; first < n; first += parts) transaction(p, topic, first);
    }

    static void transaction(KafkaProducer<byte[], Slice> p, String topic, int first) {
        p.beginTransaction();
        for (int i = first; i < first + parts; i++) send(p, topic, i);
        p.commitTransaction();
    }

    static void consume(String topic, int n) {
        var c = consumer(topic);
        startMeter();
        long count = 0, bytes = 0;
        while (count < n) for (var r : c.poll(Duration.ofSeconds(1))) { count++; bytes += r.value().remaining(); }
        if (bytes != count * size) throw new AssertionError("wrong sizes");
    }

    static long[] latency(String topic, int n) {
        var p = producer(Map.of());
        var c = consumer(topic);
        long[] micros = new long[n];
        startMeter();
        for (int i = 0; i < n; i++) {
            long sent = System.nanoTime();
            send(p, topic, i);
            while (c.poll(Duration.ofSeconds(1)).isEmpty()) { }
            micros[i] = (System.nanoTime() - sent) / 1000;
        }
        return micros;
    }

    /** The open loop of workload/src/schedule.rs. */
    static long[] sweep(String topic, int n, int rate) throws Exception {
        var p = producer(Map.of());
        for (int i = 0; i < parts; i++) send(p, topic, i);
        p.flush();
        var c = consumer(topic);
        long start = System.nanoTime() + 300_000_000, every = rate / 20_000 + 1;
        var micros = java.util.stream.LongStream.builder();
        var reader = new Thread(() -> {
            for (long count = 0; count < n + parts; )
                for (var r : c.poll(Duration.ofSeconds(1))) {
                    if (++count % every != 0 || r.offset() == 0) continue;
                    long due = start + ((r.offset() - 1) * parts + r.partition()) * 1_000_000_000 / rate;
                    micros.add((System.nanoTime() - due) / 1000);
                }
        });
        reader.start();
        sleepUntil(start);
        startMeter();
        for (long i = 0, dueSoFar = 0; i < n; i++) {
            if (i >= dueSoFar) {
                sleepUntil(start + i * 1_000_000_000 / rate);
                dueSoFar = (long) ((System.nanoTime() - start) / 1e9 * rate);
            }
            send(p, topic, i);
        }
        reader.join();
        return micros.build().toArray();
    }

    static void sleepUntil(long due) {
        while (System.nanoTime() < due) LockSupport.parkNanos(due - System.nanoTime());
    }

    static long cpu() { return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos(); }

    static void startMeter() { cpuAtStart = cpu(); started = System.nanoTime(); }

    static void report(int n, long[] all) throws Exception {
        double seconds = (System.nanoTime() - started) / 1e9, cpu = (cpu() - cpuAtStart) / 1e9;
        long[] micros = Arrays.stream(all).skip(all.length / 5).sorted().toArray();
        long peak = Files.readAllLines(Path.of("/proc/self/status")).stream().filter(l -> l.startsWith("VmHWM"))
            .mapToLong(l -> Long.parseLong(l.split("\\s+")[1])).sum() / 1024;
        System.out.printf(Locale.ROOT, "{\"records\":%d,\"seconds\":%.4f,\"cpu_seconds\":%.4f,\"peak_rss_mib\":%d,\"p50_us\":%d,\"p99_us\":%d}%n",
            n, seconds, cpu, peak, micros.length == 0 ? 0 : micros[micros.length / 2],
            micros.length == 0 ? 0 : micros[(int) (micros.length * 0.99)]);
    }

    static long random(long m) {
        seed ^= seed << 13; seed ^= seed >>> 7; seed ^= seed << 17;
        return (seed >>> 1) % m;
    }

    static byte[] events() {
        seed = 1;
        String[] kinds = {"view", "click", "purchase", "scroll", "logout"};
        var text = new StringBuilder();
        while (text.length() < 8 << 20)
            text.append("{\"id\":" + random(10_000_000) + ",\"user\":\"u" + random(50_000) + "\",\"event\":\""
                + kinds[(int) random(5)] + "\",\"ts\":" + (1_760_000_000_000L + random(100_000))
                + ",\"page\":\"/p/" + random(3000) + "\"}");
        return text.substring(0, 8 << 20).getBytes(StandardCharsets.US_ASCII);
    }
}
