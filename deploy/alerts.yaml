# Prometheus alerting rules, for a scrape job named flightgate.
groups:
  - name: flightgate
    rules:
      - alert: FlightgateDown
        expr: up{job="flightgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: FlightgateBackendDown
        expr: flightgate_backend_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.backend }}. Its log has the cause."

      - alert: FlightgateAuditRecordsLost
        expr: increase(flightgate_audit_records_lost_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is losing audit records. Check the disk that holds them."

      - alert: FlightgateSessionsNearLimit
        expr: >-
          sum without (protocol) (flightgate_sessions) / flightgate_max_connections > 0.9
          or sum without (protocol) (flightgate_sessions{protocol="flight"}) / flightgate_flight_max_connections > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its sessions."

      - alert: FlightgateUserNearLimit
        expr: flightgate_user_sessions / flightgate_user_max_connections > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.user }} is at {{ $value | humanizePercentage }} of max_user_connections.
            `flightgate kill --disconnected` ends abandoned sessions.

      - alert: FlightgateLoginsRefused
        expr: rate(flightgate_refusals_total[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing logins: {{ $labels.reason }}."

      - alert: FlightgateStatementsQueued
        expr: flightgate_statements_queued > 0 unless flightgate_backend_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.backend }} does not empty."

      - alert: FlightgateBackendLeftPaused
        expr: flightgate_backend_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} is still paused. `flightgate resume` lets its statements run."

      - alert: FlightgateStatementsFailing
        # Bad SQL and cancels are the clients' own doing.
        expr: >-
          sum without (outcome) (rate(flightgate_statements_total{outcome=~"internal|unavailable|busy"}[5m]))
          / sum without (outcome) (rate(flightgate_statements_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the statements on {{ $labels.backend }} fail."

      - alert: FlightgateReloadFailed
        expr: flightgate_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload, and may not start again. `flightgate check` says why."
