// Runs a kfake cluster for scripts/other-brokers until it is killed, and prints its bootstrap list.
package main

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func main() {
	// The settings follow those of scripts/kafka. Its brokers take no client metrics, and tests
	// that count connections would count the one for pushing them.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.GetTelemetrySubscriptions.Int16(), -1)
	versions.SetMaxKeyVersion(kmsg.PushTelemetry.Int16(), -1)
	cluster, err := kfake.NewCluster(
		kfake.NumBrokers(4),
		kfake.MaxVersions(versions),
		kfake.AllowAutoTopicCreation(),
		kfake.DefaultNumPartitions(1),
		kfake.GroupMinSessionTimeout(time.Second),
		kfake.GroupMaxSessionTimeout(30*time.Minute),
		kfake.BrokerConfigs(map[string]string{
			"group.consumer.heartbeat.interval.ms": "500",
			"group.consumer.session.timeout.ms":    "6000",
			"group.share.heartbeat.interval.ms":    "500",
			"share.record.lock.sweep.interval.ms":  "200",
			"log.retention.ms":                     "-1",
		}),
		kfake.WithLogger(kfake.BasicLogger(os.Stderr, kfake.LogLevelWarn)),
	)
	if err != nil {
		log.Fatal(err)
	}
	// The tests expect brokers 1 to 3, in that order.
	addresses := cluster.ListenAddrs()[1:]
	if err := cluster.RemoveNode(0); err != nil {
		log.Fatal(err)
	}
	moveLeadersOnReassignment(cluster)
	fmt.Println(strings.Join(addresses, ","))

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	<-stop
}

// kfake picks leaders at random, and accepts a reassignment without acting on it. Only its Go API
// can choose a leader, so this lends that to the tests. Every answer is still kfake's own.
func moveLeadersOnReassignment(cluster *kfake.Cluster) {
	key := kmsg.AlterPartitionAssignments.Int16()
	cluster.ControlKey(key, func(request kmsg.Request) (kmsg.Response, error, bool) {
		for _, topic := range request.(*kmsg.AlterPartitionAssignmentsRequest).Topics {
			for _, target := range topic.Partitions {
				if len(target.Replicas) == 0 {
					continue
				}
				if err := cluster.MoveTopicPartition(topic.Topic, target.Partition, target.Replicas[0]); err != nil {
					log.Printf("moving %s-%d: %v", topic.Topic, target.Partition, err)
				}
			}
		}
		return nil, nil, false
	})
}
