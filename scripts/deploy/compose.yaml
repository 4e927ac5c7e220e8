# A cluster on one machine: etcd, two nodes and a gateway at https://127.0.0.1:8080. See aenv-deploy(7).
#   export AENV_API_KEY=e2b_$(openssl rand -hex 20)
#   docker compose --file scripts/deploy/compose.yaml up --detach --wait
name: aenv

x-aenv: &aenv
  image: localhost/aenv
  pull_policy: never
  restart: unless-stopped
  depends_on:
    etcd: {condition: service_healthy}

x-environment: &environment
  AENV_ETCD: https://etcd:2379
  AENV_ETCD_CA: /secrets/etcd.crt
  AENV_ETCD_CERT: /secrets/etcd.crt
  AENV_ETCD_KEY: /secrets/etcd.key
  AENV_API_KEY: ${AENV_API_KEY:?choose an API key}

x-node: &node
  <<: *aenv
  # For KVM, FUSE, ublk and the guests' network namespaces.
  privileged: true
  environment:
    <<: *environment
    AENV_REPOSITORY: dir:/repository
  # Longer than --stop-timeout.
  stop_grace_period: 420s
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8000/ready"]
    interval: 5s

services:
  # Makes, once, the certificate by which etcd and its clients know each other.
  certificate:
    image: localhost/aenv
    pull_policy: never
    command:
      - sh
      - -c
      - >-
        cd /secrets && { test -s etcd.crt ||
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj /O=aenv
        -addext subjectAltName=DNS:etcd,IP:127.0.0.1 -keyout etcd.key -out etcd.crt; }
    network_mode: none
    volumes: ["secrets:/secrets"]

  etcd:
    image: quay.io/coreos/etcd:v3.5.21
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=https://0.0.0.0:2379
      - --advertise-client-urls=https://etcd:2379
      - --cert-file=/secrets/etcd.crt
      - --key-file=/secrets/etcd.key
      - --trusted-ca-file=/secrets/etcd.crt
      - --client-cert-auth
      - --auto-compaction-retention=5m
    depends_on:
      certificate: {condition: service_completed_successfully}
    restart: unless-stopped
    volumes: ["etcd:/data", "secrets:/secrets:ro"]
    healthcheck:
      test:
        [CMD, etcdctl, "--endpoints=https://127.0.0.1:2379", --cacert=/secrets/etcd.crt, --cert=/secrets/etcd.crt,
         --key=/secrets/etcd.key, endpoint, health]
      interval: 5s

  node1:
    <<: *node
    command: [aenv-api, --cluster-listen, "0.0.0.0:8001", --advertise, node1, --drain-on-stop, --stop-timeout, 5m]
    volumes: ["node1:/var/lib/aenv", "repository:/repository", "secrets:/secrets:ro"]

  node2:
    <<: *node
    command: [aenv-api, --cluster-listen, "0.0.0.0:8001", --advertise, node2, --drain-on-stop, --stop-timeout, 5m]
    volumes: ["node2:/var/lib/aenv", "repository:/repository", "secrets:/secrets:ro"]

  gateway:
    <<: *aenv
    build: {context: ../.., dockerfile: scripts/deploy/Containerfile}
    command: [aenv-gateway, --listen, "0.0.0.0:8080"]
    environment: *environment
    cap_drop: [ALL]
    volumes: ["secrets:/secrets:ro"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, --insecure, "https://127.0.0.1:8080/ready"]
      interval: 5s

volumes: {etcd: {}, node1: {}, node2: {}, repository: {}, secrets: {}}
