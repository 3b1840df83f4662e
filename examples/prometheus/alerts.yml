# Alert rules for the series that `Monitor::export` publishes. They need the monitors of the client
# and of each handle to be exported. Load them with `rule_files` in prometheus.yml.
#
# klamm has waited for stall.timeout.ms before it calls anything stuck, so those rules fire at once.
groups:
  - name: klamm
    rules:
      - alert: KlammConsumerStuck
        expr: klamm_consumer_health_causes == 2
        labels: { severity: page }
        annotations:
          summary: "A consumer is stuck: {{ $labels.cause }}. Its log names the partition."

      - alert: KlammProducerStuck
        expr: klamm_producer_health_causes == 2
        labels: { severity: page }
        annotations:
          summary: "A producer is stuck: {{ $labels.cause }}. Its log names the partition."

      - alert: KlammShareConsumerStuck
        expr: klamm_share_consumer_health_causes == 2
        labels: { severity: page }
        annotations:
          summary: "A share consumer is stuck: {{ $labels.cause }}."

      - alert: KlammRecordsFailing
        # An abort fails its records too, and may be routine.
        expr: >-
          increase(klamm_producer_failed_records_total[2m]) > 0
          unless increase(klamm_producer_aborted_transactions_total[2m]) > 0
        labels: { severity: page }
        annotations:
          summary: Records have failed that a producer had accepted.

      - alert: KlammTransactionsAborting
        expr: klamm_producer_aborts_in_a_row >= 10
        labels: { severity: page }
        annotations:
          summary: "{{ $value }} transactions in a row have been aborted."

      - alert: KlammConsumerOutsideGroup
        expr: klamm_consumer_membership == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A consumer is no member of its group, so its lag of zero means nothing.

      - alert: KlammBrokerDown
        expr: klamm_client_brokers_down == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The client cannot connect to {{ $labels.address }}."

      - alert: KlammThrottled
        expr: rate(klamm_client_brokers_throttled_milliseconds_total[2m]) > 50
        labels: { severity: warning }
        annotations:
          summary: "Broker {{ $labels.broker }} pauses the client for a quota over 5% of the time."

      - alert: KlammDegraded
        expr: klamm_client_health == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Some of a client's work has been slow or failing for five minutes.
