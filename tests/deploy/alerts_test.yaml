# For `promtool test rules`: the alerts that join two metrics fire, on just the right series.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'flightgate_sessions{instance="a",protocol="flight"}', values: 49x15}
      - {series: 'flightgate_sessions{instance="a",protocol="mysql"}', values: 1x15}
      - {series: 'flightgate_max_connections{instance="a"}', values: 100x15}
      - {series: 'flightgate_flight_max_connections{instance="a"}', values: 50x15}
      - {series: 'flightgate_user_sessions{user="ana"}', values: 10x15}
      - {series: 'flightgate_user_sessions{user="bob"}', values: 1x15}
      - {series: 'flightgate_user_max_connections{user="ana"}', values: 10x15}
      - {series: 'flightgate_user_max_connections{user="bob"}', values: 10x15}
      - {series: 'flightgate_statements_queued{backend="busy"}', values: 3x15}
      - {series: 'flightgate_statements_queued{backend="paused"}', values: 3x15}
      - {series: 'flightgate_backend_paused{backend="busy"}', values: 0x15}
      - {series: 'flightgate_backend_paused{backend="paused"}', values: 1x15}
      - {series: 'flightgate_statements_total{backend="busy",outcome="ok"}', values: 0+90x15}
      - {series: 'flightgate_statements_total{backend="busy",outcome="unavailable"}', values: 0+10x15}
      - {series: 'flightgate_statements_total{backend="paused",outcome="invalid"}', values: 0+10x15}
    promql_expr_test:
      - expr: count by (alertname, user, backend) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="FlightgateSessionsNearLimit"}', value: 1}
          - {labels: '{alertname="FlightgateUserNearLimit",user="ana"}', value: 1}
          - {labels: '{alertname="FlightgateStatementsQueued",backend="busy"}', value: 1}
          - {labels: '{alertname="FlightgateStatementsFailing",backend="busy"}', value: 1}
