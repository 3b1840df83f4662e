"""What is measured. A cell is a driver's arguments: workload/src/lib.rs says what they mean."""
import os
from dataclasses import dataclass, field

from shapes import shapes

ALL = ("klamm", "floor", "rdkafka", "confluent", "krafka", "franz-go", "java")
# What most users have, and the fastest peer.
FEW = ("klamm", "rdkafka", "franz-go")


@dataclass
class Suite:
    """Cells that share a cluster."""
    cells: dict
    clients: tuple = ALL
    brokers: int = 1
    is_slow: bool = False
    has_tls: bool = False
    env: dict = field(default_factory=dict)


# The values of highest_throughput().
THROUGHPUT = ("linger.ms=10 batch.size=1000000 buffer.memory=67108864 "
              "fetch.min.bytes=262144 fetch.max.wait.ms=50 fetch.buffer.bytes=67108864")
STEADY = "sweep defaults=1 rate=20000 n=30000"
# Each setting's cell, and its values.
KNOBS = {
    "batch.size": ("produce defaults=1 n=1500000", (2048, 16384, 65536, 262144, 1000000)),
    "buffer.memory": ("produce defaults=1 n=3000000", (256 << 10, 1 << 20, 4 << 20, 32 << 20, 128 << 20)),
    "linger.ms": (STEADY, (0, 1, 5, 10, 20)),
    "fetch.min.bytes": (f"{STEADY} fetch.max.wait.ms=50", (1, 4096, 16384, 65536, 262144)),
    "max.partition.fetch.bytes": ("consume n=3000000 batch=16384", (16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20)),
}

SUITES = {
    "produce": Suite({
        "produce-100B": "produce n=3000000",
        "produce-1KB": "produce n=600000 size=1000",
        "produce-lz4": "produce n=3000000 codec=lz4",
        "produce-zstd": "produce n=2000000 codec=zstd",
        "produce-wide": "produce n=2000000 parts=300 batch=65536",
        "produce-gzip": "produce n=600000 codec=gzip",
        "produce-100KB": "produce n=6000 size=100000",
    }),
    "consume": Suite({
        "consume-100B": "consume n=6000000",
        "consume-1KB": "consume n=1000000 size=1000",
        "consume-lz4": "consume n=6000000 codec=lz4",
        "consume-zstd": "consume n=6000000 codec=zstd",
        "consume-100KB": "consume n=8000 size=100000",
    }),
    "delay": Suite({
        "latency": "latency n=10000 parts=1 linger=0",
        "latency-current-thread": "latency n=10000 parts=1 linger=0 runtime=current",
        "transactions": "transact n=3000 parts=3 linger=0",
    }),
    "old": Suite({"transactions-v1": "transact n=3000 parts=3 linger=0"},
                 env={"KAFKA_FORMAT": "--feature transaction.version=1"}),
    "slow": Suite({
        "slow-produce": "produce n=200000 size=1000",
        "slow-consume": "consume n=400000 size=1000",
    }, is_slow=True),
    "profile": Suite({
        "slow-produce-defaults": "produce defaults=1 n=400000 size=1000",
        "slow-produce-profile": f"produce defaults=1 n=400000 size=1000 {THROUGHPUT}",
        "slow-consume-defaults": "consume n=400000 size=1000",
        "slow-consume-profile": f"consume n=400000 size=1000 {THROUGHPUT}",
    }, ("klamm",), is_slow=True),
    "services": Suite({
        "keyed": "produce n=1500000 keyed=1",
        "16KiB-batches": "produce n=1500000 batch=16384",
        "produce-snappy": "produce n=2000000 codec=snappy",
        "64-tasks": "produce n=2000000 tasks=64",
        "1000-awaiting": "produce n=500000 tasks=1000 awaits=1 linger=0",
        "consume-keyed": "consume n=2000000 keyed=1",
        "consume-16KiB": "consume n=3000000 batch=16384",
        "consume-snappy": "consume n=3000000 codec=snappy",
        "consume-gzip": "consume n=2000000 codec=gzip",
        "consume-group": "consume n=6000000 group=1",
    }, FEW),
    "tls": Suite({
        "tls-produce": "produce n=300000 size=1000",
        "tls-consume": "consume n=400000 size=1000",
    }, has_tls=True),
    "replicated": Suite({
        "replicated-consume": "consume n=600000 size=1000 replicas=3",
        "replicated-2-connections": "produce n=300000 size=1000 replicas=3 producers=2",
        "replicated-produce": "produce n=300000 size=1000 replicas=3",
    }, brokers=3),
    "apis": Suite({
        f"api-{api}": f"consume n={count} api={api}"
        for api, count in (("recv", 6000000), ("stream", 6000000), ("owned", 6000000), ("typed", 6000000),
                           ("split", 6000000), ("concurrently", 1200000), ("share", 600000))
    }, ("klamm", "rdkafka")),
    "shapes": Suite(shapes(int(os.environ.get("SHAPES_SEED", 1)), 40), ("klamm", "franz-go", "java")),
    "scaling": Suite({
        "produce-current-thread": "produce n=3000000 runtime=current",
        "produce-block-on": "produce n=3000000 runtime=block_on",
        "consume-current-thread": "consume n=6000000 runtime=current",
        "consume-block-on": "consume n=6000000 runtime=block_on",
        "latency-block-on": "latency n=10000 parts=1 linger=0 runtime=block_on",
        "produce-300-partitions": "produce n=2000000 parts=300 batch=65536",
        "produce-ten-times": "produce n=20000000 parts=300 batch=65536",
        "produce-3000-partitions": "produce n=6000000 parts=3000 batch=65536",
        "consume-300-partitions": "consume n=6000000 parts=300 batch=65536",
        "consume-ten-times": "consume n=60000000 parts=300 batch=65536 codec=none",
        "consume-3000-partitions": "consume n=6000000 parts=3000 batch=65536",
        "idle": "idle n=20 defaults=1",
    }, ("klamm",)),
    "knobs": Suite({f"{name}={value}": f"{cell} {name}={value}" for name, (cell, values) in KNOBS.items() for value in values},
                   ("klamm",)),
}

# For the broker's JIT, before the first cell of each mode.
WARM_UPS = {
    "produce": "produce n=6000000",
    "consume": "consume n=3000000",
    "latency": "latency n=20000 parts=1 linger=0",
    "transact": "transact n=6000 parts=3 linger=0",
    "sweep": "sweep n=200000 rate=20000 defaults=1",
}

SWEEP_SECONDS = 2
SWEEP_RATES = (100, 1_000, 10_000, 100_000, 300_000, 600_000, 1_000_000, 1_500_000, 2_000_000, 3_000_000, 4_500_000)
# What the defaults are compared with. The last two are the profiles.
SWEEP_SETTINGS = ("linger.ms=1", "buffer.memory=4194304", THROUGHPUT)


def takes_part(client, cell):
    if cell.startswith("transact"):
        return client in ("klamm", "rdkafka", "java")
    if " api=" in cell:
        return client == "klamm" or " api=recv" in cell or " api=stream" in cell
    if client not in FEW and any(f" {option}=" in cell for option in ("tasks", "awaits", "group")):
        return False
    if client not in (*FEW, "java") and " keyed=" in cell:
        return False
    if client == "floor" and (" replicas=" in cell or " ca=" in cell):
        return False
    if " runtime=" in cell:
        return client in ("klamm", "floor")
    if "producers=" in cell:
        return client == "klamm"
    return client != "floor" or "codec" not in cell
