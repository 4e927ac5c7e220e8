apiVersion: apps/v1
kind: Deployment
metadata:
  name: aenv-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: aenv-gateway}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: aenv-gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: aenv-gateway}
      containers:
        - name: aenv-gateway
          image: aenv
          args: [aenv-gateway, "--listen=0.0.0.0:8080"]
          envFrom:
            - configMapRef: {name: aenv}
          env:
            - {name: AENV_STATE_DIR, value: /tmp/state}
            - name: AENV_API_KEY
              valueFrom:
                secretKeyRef: {name: aenv, key: AENV_API_KEY}
          ports:
            - {name: https, containerPort: 8080}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 200m, memory: 256Mi}
          livenessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          # Until the service has stopped sending requests here.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: etcd, mountPath: /etc/aenv/etcd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: etcd
          secret: {secretName: aenv-etcd, optional: true, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: aenv-gateway
spec:
  selector: {app.kubernetes.io/name: aenv-gateway}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: aenv-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: aenv-gateway}
