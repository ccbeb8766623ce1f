# A Prometheus rule file. The servers' series need the labels namespace, server and node, which the
# chart's PodMonitors add.
groups:
  - name: modelet
    rules:
      - alert: ModeletServerDown
        expr: |
          max by (server_namespace, server) (modelet_operator_condition{type="Ready"}) == 0
          and sum by (server_namespace, server) (modelet_operator_replicas) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.server_namespace }}/{{ $labels.server }} serves.
          action: Read its message with `kubectl get modelserver`, which names the node and the cause.
      - alert: ModeletServerDegraded
        expr: max by (server_namespace, server) (modelet_operator_condition{type="Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server_namespace }}/{{ $labels.server }} has fewer good replicas than wanted."
          action: Run `modelet status` to see each node's reason, then mend the node or select another.
      - alert: ModeletRolloutStalled
        expr: max by (server_namespace, server) (modelet_operator_condition{type="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server_namespace }}/{{ $labels.server }} cannot reach what its spec asks for."
          action: Read its Stalled condition, then correct the spec or the model, or revert the change.
      - alert: ModeletRolledBack
        expr: |
          sum by (server_namespace, server) (increase(modelet_operator_rollouts_total{outcome="rolled_back"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A revision of {{ $labels.server_namespace }}/{{ $labels.server }} failed on live requests, and was rolled back.
          action: Run `modelet rollout history` for the cause and the times at which callers were affected, then revert the change.
      - alert: ModeletRolloutWaiting
        # A hold is deliberate, so this is only a reminder.
        expr: max by (server_namespace, server) (modelet_operator_phase{phase=~"Pending|Canary|Holding"}) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: A rollout of {{ $labels.server_namespace }}/{{ $labels.server }} has waited for a day.
          action: Run `modelet status` to see what it waits for. `modelet rollout promote` ends a stage's hold.
      - alert: ModeletReplicasKeepMoving
        expr: sum by (server_namespace, server) (increase(modelet_operator_moves_total[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Replicas of {{ $labels.server_namespace }}/{{ $labels.server }} keep leaving their nodes.
          action: Find the flapping node in the ModelServer's events, and cordon it until it is mended.
      - alert: ModeletRequestsFailing
        expr: |
          sum by (namespace, server, model) (rate(modelet_requests_total{code=~"5..", code!~"503|504"}[5m]))
          / sum by (namespace, server, model) (rate(modelet_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests for {{ $labels.model }} on {{ $labels.namespace }}/{{ $labels.server }} fail.
          action: Repeat a failing request with `modelet infer` to see the error, and revert a recent model.
      - alert: ModeletEngineErrors
        expr: |
          sum by (namespace, server, model) (rate(modelet_engine_errors_total[5m]))
          / sum by (namespace, server, model) (rate(modelet_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.namespace }}/{{ $labels.server }} cannot answer over 5% of its requests."
          action: Read the error in the server's log. Then revert a recent model, correct the callers or raise the memory limit.
      - alert: ModeletRequestsTimingOut
        # A caller that gives up by its own clock leaves, which is counted as 499.
        expr: |
          sum by (namespace, server, model) (
            rate(modelet_timeouts_total[5m]) or rate(modelet_requests_total{code="499"}[5m])
          ) / sum by (namespace, server, model) (rate(modelet_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests for {{ $labels.model }} on {{ $labels.namespace }}/{{ $labels.server }} time out.
          action: If they wait in the queue, add CPU or replicas. If they run too long, look for inputs that make the model slow.
      - alert: ModeletOverloaded
        expr: |
          sum by (namespace, server, node) (rate(modelet_requests_total{code="503"}[5m]))
          / sum by (namespace, server, node) (rate(modelet_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.server }} turns requests away on node {{ $labels.node }}."
          action: Raise resources.limits.cpu, or spread the clients over more replicas.
      - alert: ModeletOperatorHasNoLeader
        expr: absent(modelet_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator leads. Models keep serving, but nothing rolls out or leaves a bad node.
          action: Look at the operator's pods and logs, and check that they reach the API server.
      - alert: ModeletOperatorWritesFailing
        expr: sum by (kind) (rate(modelet_operator_write_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing the operator's writes of {{ $labels.kind }}.
          action: Read the refusal in the operator's log; a quota or an admission policy is the usual cause.
