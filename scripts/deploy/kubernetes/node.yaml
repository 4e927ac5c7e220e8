apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: aenv-node
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: aenv-node}
  # One at a time, so that there is somewhere to drain to. Two pods must never share a state directory.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app.kubernetes.io/name: aenv-node}
    spec:
      # Taking this label off a machine drains it.
      nodeSelector: {aenv/node: "true"}
      # The kubelet evicts any other pod with no time to drain.
      priorityClassName: system-node-critical
      # Only the first container gets its token.
      serviceAccountName: aenv-node
      automountServiceAccountToken: false
      # Services would add variables whose names begin with AENV_.
      enableServiceLinks: false
      # Longer than --stop-timeout, so that sandboxes that could not move can be paused to the machine's disk.
      terminationGracePeriodSeconds: 420
      initContainers:
        # Autoscalers take a machine with only a DaemonSet's pods for empty, and heed only the machine's annotations.
        - name: keep-machine
          image: aenv
          args:
            - sh
            - -c
            - |
              host=$KUBERNETES_SERVICE_HOST
              case $host in *:*) host="[$host]" ;; esac
              echo "Authorization: Bearer $(cat "$ACCOUNT/token")" |
                curl --fail --silent --show-error --retry 5 --output /dev/null --cacert "$ACCOUNT/ca.crt" \
                  --header @- --header 'Content-Type: application/merge-patch+json' --request PATCH \
                  --data '{"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true",
                    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}}}' \
                  "https://$host:$KUBERNETES_SERVICE_PORT/api/v1/nodes/$MACHINE"
          env:
            - {name: ACCOUNT, value: /run/account}
            - name: MACHINE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          volumeMounts:
            - {name: account, mountPath: /run/account, readOnly: true}
      containers:
        - name: aenv-api
          image: aenv
          args:
            - aenv-api
            - --listen=0.0.0.0:8000
            - --cluster-listen=0.0.0.0:8001
            - --advertise=$(POD_IP)
            - --drain-on-stop
            - --stop-timeout=5m
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          envFrom:
            - configMapRef: {name: aenv}
            - secretRef: {name: aenv}
          ports:
            - {name: api, containerPort: 8000}
            - {name: cluster, containerPort: 8001}
          # For KVM, FUSE, ublk and the guests' network namespaces.
          securityContext: {privileged: true}
          # No limit: the guests are in this container, and aenv-api admits them by the machine's free memory.
          resources:
            requests: {cpu: "1", memory: 2Gi}
          startupProbe:
            httpGet: {path: /health, port: api, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          # Patient, since a restart moves or pauses the running sandboxes.
          livenessProbe:
            httpGet: {path: /health, port: api, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 12
          # Not /ready, which needs etcd: a rollout replaces all the pods that are not ready at once.
          readinessProbe:
            httpGet: {path: /health, port: api, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          volumeMounts:
            - {name: state, mountPath: /var/lib/aenv}
            - {name: dev, mountPath: /dev}
            - {name: etcd, mountPath: /etc/aenv/etcd, readOnly: true}
      volumes:
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
        # The node's identity, its cache and its paused sandboxes.
        - name: state
          hostPath: {path: /var/lib/aenv, type: DirectoryOrCreate}
        # ublk's devices appear after the container has started.
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: etcd
          secret: {secretName: aenv-etcd, optional: true, defaultMode: 0400}
