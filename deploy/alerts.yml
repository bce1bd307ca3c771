# Sample Prometheus alert rules. Every front reports the whole fleet, so they take the max() over fronts.
groups:
  - name: modelfleet
    rules:
      - alert: FleetSilent
        expr: absent(modelfleet_backlog_bytes)
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No front answers, or none can reach Redis."}
      - alert: NoRouter
        expr: absent(modelfleet_workers{role="route"}) and on () modelfleet_backlog_bytes
        for: 1m
        labels: {severity: page}
        annotations: {summary: "No router is running, so no job moves."}
      - alert: ModelDown
        expr: max by (model) (modelfleet_model_up) == 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "No worker can run {{ $labels.model }}. `modelfleet models` says why."}
      - alert: QueueStale
        expr: max by (model) (modelfleet_queue_age_seconds) > 600
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Jobs have waited {{ $value | humanizeDuration }} for {{ $labels.model }}."}
      - alert: JobsFailing
        expr: >-
          sum by (route) (rate(modelfleet_jobs_ended_total{state="failed"}[10m]))
          / sum by (route) (rate(modelfleet_jobs_ended_total[10m])) > 0.05
        for: 10m
        labels: {severity: page}
        annotations: {summary: "{{ $value | humanizePercentage }} of the jobs on {{ $labels.route }} fail."}
      - alert: ModelSlow
        expr: histogram_quantile(0.95, sum by (model, le) (rate(modelfleet_attempt_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "One call in twenty to {{ $labels.model }} takes over a minute."}
      - alert: BudgetNearlySpent
        expr: max by (route) (modelfleet_budget_spent_usd / modelfleet_budget_limit_usd) > 0.9
        labels: {severity: ticket}
        annotations: {summary: "The budget of {{ or $labels.route \"the fleet\" }} is over 90% spent."}
      - alert: RouteDiverging
        expr: max by (route) (modelfleet_divergence_ratio > modelfleet_tolerance_ratio)
        for: 15m
        labels: {severity: page}
        annotations: {summary: "More answers on {{ $labels.route }} differ from the primary's than it tolerates."}
      - alert: ClassSuspended
        expr: max by (route) (modelfleet_classes{state="suspended"}) > 0
        labels: {severity: ticket}
        annotations: {summary: "A class of {{ $labels.route }} went back to the primary. See `modelfleet plan`."}
      - alert: HostUnderPressure
        expr: max by (host) (modelfleet_host_pressure_ratio) > 0.9
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.host }} is at its limit."}
      - alert: NoticesUndelivered
        expr: max(modelfleet_notices_pending) > 100
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "A backend does not accept its notices. Look for notice_failed in the router's log."}
