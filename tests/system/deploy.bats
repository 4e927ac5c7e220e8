#!/usr/bin/env bats
# The files of scripts/deploy, given to the programs that they are for. aenv-deploy(7) says what this leaves out.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154

: "${BATS_TEST_TIMEOUT:=400}"
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/registry

DEPLOY=$ROOT/scripts/deploy
GATEWAY=http://127.0.0.1:8080

setup_file() {
  needs jq curl etcd
}

setup() {
  common_setup
  choose_machine
  needs_private_network
  unset "${!NOMAD_@}" "${!DOCKER_@}" "${!CONSUL_@}" "${!VAULT_@}" "${!KUBERNETES_@}"
  export PODMAN_IGNORE_CGROUPSV1_WARNING=1
  KEY=e2b_0123456789abcdef0123456789abcdef01234567
}

needs_orchestrators() {
  PATH=$("$ROOT/tests/lib/orchestrators" 2>/dev/null):$PATH || skip "run tests/lib/orchestrators --install"
  export HOME=$PWD KUBECONFIG=$PWD/kubeconfig
}

# Also puts the template "base" into the folder "repository", and installs the programs under "root".
needs_sandboxes() {
  ((EUID == 0)) || skip "this needs root"
  needs_kernel
  needs_fuse
  find_sdk || skip "the E2B SDKs are not installed; run tests/lib/e2b-sdk --install"
  export E2B_API_KEY=$KEY E2B_{API,SANDBOX,VOLUME_API}_URL=$GATEWAY
  aenv-push "$(aenv-pull "oci:$(busybox_image)")" dir:repository:base
  BUILD=$BUILD "$ROOT/scripts/install" root/out/usr/local
}

# start_etcd_at URL [OPTION...]
start_etcd_at() {
  background etcd --data-dir etcd --listen-client-urls "$1" --advertise-client-urls "$1" --logger zap \
    --log-level error "${@:2}"
  wait_for 20 listening 2379
}

responds() {
  in_network curl --fail --silent --max-time 5 --output /dev/null "$@"
}

# --- The image

# with_storage buildah|podman ARGUMENT...: neither touches the host's images.
with_storage() {
  local options=(--root "$PWD/storage" --runroot "$PWD/run")
  [[ $1 == buildah ]] || options+=(--tmpdir "$PWD/podman" --cgroup-manager cgroupfs --events-backend none --runtime runc)
  "${NETWORK_ENTRY[@]}" "$1" "${options[@]}" "${@:2}"
}

# run_image PODMAN-OPTION... IMAGE ARGUMENT...: in the private network, and with limits that any host can grant.
run_image() {
  with_storage podman run --pull never --network host --log-driver k8s-file --env AENV_SCRATCH_MARK \
    --ulimit "nofile=$(ulimit -Hn):$(ulimit -Hn)" --ulimit nproc=4096:4096 "$@"
}

# start_pod NAME PODMAN-OPTION...: with the arguments and the settings that the manifests give. Waits for its probes.
start_pod() {
  local container words settings probe
  container=$(yq 'select(.spec.template) | .spec.template.spec.containers[0]' "$DEPLOY/kubernetes/$1.yaml")
  mapfile -t words < <(jq -r '.args[] | sub("\\$\\(POD_IP\\)"; "127.0.0.1")' <<<"$container")
  mapfile -t settings < <(yq -r '"--env=" + .configMapGenerator[0].literals[]' "$DEPLOY/kubernetes/kustomization.yaml"
    jq -r '.env[] | select(.value) | "--env=\(.name)=\(.value)"' <<<"$container")
  run_image --detach --name "$1" "${settings[@]}" --env AENV_ETCD=https://127.0.0.1:2379 --env "AENV_API_KEY=$KEY" \
    --volume "$PWD/secret:/etc/aenv/etcd:ro" "${@:2}" localhost/aenv "${words[@]}" 3>&-
  for probe in $(jq -r '.ports as $ports | (.startupProbe, .livenessProbe, .readinessProbe).httpGet // empty |
    .port as $name | "\(.scheme // "http")://127.0.0.1:\($ports[] | select(.name == $name).containerPort)\(.path)"' <<<"$container"); do
    # The kubelet checks no certificate either.
    wait_for 30 responds --insecure "$probe"
  done
}

@test "the image runs a node and a gateway as the manifests describe them, and a sandbox outlives the node's container" {
  needs buildah podman runc yq openssl
  runtime=$("$ROOT/tests/images/make-container-runtime" --if-cached 2>/dev/null) || skip "run tests/images/make-container-runtime"
  needs_sandboxes
  ln -s "$runtime" runtime
  with_storage buildah build --quiet --isolation chroot --file "$DEPLOY/Containerfile" --tag localhost/aenv \
    --build-context build=root --build-context "runtime=container-image://$(with_storage buildah pull -q dir:runtime)" root
  succeeds run_image --rm localhost/aenv sh -c 'ldd /usr/local/bin/* /usr/local/libexec/aenv/aenv-* 2>&1; true'
  assert_contains "$output" libnftables
  refute grep 'not found' <<<"$output"

  make_certificate
  mkdir secret state
  install -m 444 cert.pem secret/ca.crt
  install -m 444 cert.pem secret/tls.crt
  install -m 444 key.pem secret/tls.key
  start_etcd_at https://127.0.0.1:2379 --cert-file cert.pem --key-file key.pem --client-cert-auth --trusted-ca-file cert.pem
  start_pod node --privileged --volume /dev:/dev --volume "$PWD/state:/var/lib/aenv" \
    --volume "$PWD/repository:/repository" --env AENV_REPOSITORY=dir:/repository --env AENV_MEMORY=256M
  start_pod gateway --user 65534:65534 --cap-drop ALL --read-only --read-only-tmpfs=false --tmpfs /tmp
  refuses_plain_text "$GATEWAY/health"
  GATEWAY=https://127.0.0.1:8080
  with_storage podman exec gateway aenv-gateway --print-ca >ca.pem
  export E2B_{API,SANDBOX,VOLUME_API}_URL=$GATEWAY {NODE_EXTRA_CA_CERTS,CURL_CA_BUNDLE}="$PWD/ca.pem"
  id=$(sdk deployed create)

  # Every process of the container ends, and the next container has only the state directory and the repository.
  with_storage podman stop --time 60 node
  assert_equal "$(with_storage podman inspect --format '{{.State.ExitCode}}' node)" 0
  with_storage podman start node 3>&-
  wait_for 60 responds https://127.0.0.1:8000/ready
  wait_for 60 responds --header "X-API-Key: $KEY" "$GATEWAY/sandboxes/$id"
  sdk deployed findAgain "$id"
}

# --- Kubernetes

@test "kube-apiserver accepts the manifests, and the pods that they would make" {
  needs openssl
  needs_orchestrators
  start_etcd_at http://127.0.0.1:2379
  make_certificate
  echo "$KEY,tester,1,system:masters" >tokens
  background kube-apiserver --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --etcd-servers http://127.0.0.1:2379 --tls-cert-file cert.pem --tls-private-key-file key.pem \
    --token-auth-file tokens --authorization-mode RBAC --allow-privileged --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-issuer https://127.0.0.1 --service-account-key-file key.pem --service-account-signing-key-file key.pem
  kube() { in_network kubectl --server https://127.0.0.1:6443 --certificate-authority cert.pem --token "$KEY" "$@"; }
  wait_for 90 responds --cacert cert.pem --oauth2-bearer "$KEY" https://127.0.0.1:6443/readyz

  succeeds kube apply --kustomize "$DEPLOY/kubernetes" --validate=strict --warnings-as-errors
  succeeds kube get --namespace aenv daemonset,deployment,service,poddisruptionbudget,configmap --output json
  assert_json '.items | map({(.kind): .}) | add | . as $all | (keys | length) == 5 and
    all(.DaemonSet, .Deployment; .spec.template.spec.containers[0].envFrom[0].configMapRef.name == $all.ConfigMap.metadata.name) and
    all(.Service.spec.selector, .PodDisruptionBudget.spec.selector.matchLabels; . == $all.Deployment.spec.template.metadata.labels)'
  jq '.items[] | select(.spec.template) | .metadata.name as $name | .spec.template |
    {apiVersion: "v1", kind: "Pod"} + . | .metadata.name = $name' <<<"$output" >pods
  kube create serviceaccount default --namespace aenv
  succeeds kube create --namespace aenv --filename pods --dry-run=server --output name
  assert_equal "${lines[*]}" "pod/aenv-node pod/aenv-gateway"

  # The node's first container keeps autoscalers off its machine, and its account can do nothing else.
  kube create --filename - <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "machine"}}'
  mkdir account
  cp cert.pem account/ca.crt
  kube create token aenv-node --namespace aenv >account/token
  is_denied() {
    in_network curl --silent --cacert cert.pem --oauth2-bearer "$(<account/token)" --request PATCH --data "$1" \
      --header 'Content-Type: application/merge-patch+json' 'https://127.0.0.1:6443/api/v1/nodes/machine?dryRun=All' |
      grep 'may only keep autoscalers' >/dev/null
  }
  wait_for 20 is_denied '{"spec": {"unschedulable": true}}'
  is_denied '{"metadata": {"labels": {"aenv/node": "true"}}}'
  is_denied '{"metadata": {"annotations": {"other": "true"}}}'
  ACCOUNT=$PWD/account MACHINE=machine KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT=6443 \
    in_network sh -c "$(jq -r '.spec.initContainers[0].args[2] // empty' pods)"
  succeeds kube get node machine --output json
  assert_json '.metadata.annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"'

  # Only the node needs what the namespace allows.
  kube label namespace aenv pod-security.kubernetes.io/enforce=restricted --overwrite
  node_is_refused() { kube create --namespace aenv --filename pods --dry-run=server --output name 2>&1 >admitted | grep -q privileged; }
  wait_for 10 node_is_refused
  assert_equal "$(<admitted)" pod/aenv-gateway
}

# --- Compose

@test "Compose reads its file, whose commands make a cluster that passes its health checks" {
  needs openssl etcdctl
  needs_orchestrators
  compose() { in_network docker-compose --file "$DEPLOY/compose.yaml" config "$@"; }
  run compose --quiet
  assert_contains "$status $output" "choose an API key"
  AENV_API_KEY=$KEY succeeds compose --format json
  config=$output
  assert_json '.services | (.node2 | tojson | gsub("node2"; "node1") | fromjson) == .node1'
  [[ -f $(jq -r '.services.gateway.build | .context + "/" + .dockerfile' <<<"$config") ]]

  # words_of FILTER: with the containers' names and folders turned into ours.
  words_of() {
    jq -r --arg here "$PWD" "$1"' | sub("//etcd:"; "//127.0.0.1:") | sub("^node1$"; "127.0.0.1") |
      sub("(?<a>[=: ])/(?<b>[a-z])"; "\(.a)\($here)/\(.b)")' <<<"$config"
  }
  mkdir secrets
  mapfile -t words < <(words_of '.services.certificate.command[]')
  "${words[@]}"
  for service in etcd node1 gateway; do
    mapfile -t words < <(words_of ".services.$service"' | (.environment // {} | to_entries[] | "\(.key)=\(.value)"), .command[]')
    mapfile -t check < <(words_of ".services.$service.healthcheck.test[1:][]")
    background env "${words[@]}"
    wait_for 30 in_network "${check[@]}"
  done
  refuses_client https://127.0.0.1:2379/health
  refuses_plain_text "$GATEWAY/health"
}

# --- Nomad

@test "the Nomad job serves a sandbox, which outlives a restart of its node's task" {
  needs_sandboxes
  needs_orchestrators
  start_etcd_at http://127.0.0.1:2379
  # It looks for no cloud, container engine, Consul or update.
  cat >agent.hcl <<END
disable_update_check = true
log_level = "warn"
data_dir = "$PWD/nomad"
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
client {
  cpu_total_compute = 4000
  max_kill_timeout  = "7m"
  options = {
    "driver.allowlist"      = "raw_exec"
    "fingerprint.allowlist" = "arch,cgroup,cpu,host,memory,network,nomad,signal,storage"
  }
}
END
  background unshare --mount nomad agent -dev -bind 127.0.0.1 -config agent.hcl
  export NOMAD_ADDR=http://127.0.0.1:4646
  client_is_ready() { in_network nomad node status -json 2>/dev/null | jq '.[0] | .Status == "ready" and .Drivers.raw_exec.Healthy' | grep -qx true; }
  wait_for 60 client_is_ready
  in_network nomad var put -out none nomad/jobs/aenv AENV_API_KEY=- AENV_MEMORY=256M AENV_NET=nat <<<"$KEY"
  NOMAD_JOB=aenv
  in_network nomad job run -detach -var etcd=http://127.0.0.1:2379 -var "repository=dir:$PWD/repository" \
    -var "prefix=$PWD/root/out/usr/local" -var "state_dir=$(other_state node)" "$DEPLOY/aenv.nomad.hcl"

  allocation_of() { in_network nomad job allocs -json aenv | jq -r --arg group "$1" '.[] | select(.TaskGroup == $group).ID'; }
  passes_checks() { in_network nomad alloc checks -json "$(allocation_of "$1")" 2>/dev/null | jq 'map(.Status) == ["success"]' | grep -qx true; }
  wait_for 60 passes_checks node
  wait_for 60 passes_checks gateway
  has_node() { in_network curl --silent --header "X-API-Key: $KEY" "$GATEWAY/nodes" | json_holds 'length == 1'; }
  wait_for 60 has_node
  id=$(sdk deployed create)
  assert_equal "$(aenv-vm ls -q --state-dir "$(other_state node)")" "$id"

  in_network nomad alloc restart "$(allocation_of node)"
  life_of_node() {
    in_network nomad alloc status -json "$(allocation_of node)" |
      jq -r '[.TaskStates[].Events[] | select(.Type == "Started" or .Type == "Terminated") | .Type] | join(" ")'
  }
  has_restarted() { [[ $(life_of_node) == *" Started" ]]; }
  wait_for 60 has_restarted
  assert_equal "$(life_of_node)" "Started Terminated Started"
  # Nomad may lose the exit status of a task that it stops, so the log has to show that this one drained.
  assert_equal "$(jq -c 'select(.event == "drained") | [.stored, .stayed]' nomad/alloc/*/alloc/logs/aenv-api.stderr.0)" '[1,{}]'
  wait_for 60 responds --header "X-API-Key: $KEY" "$GATEWAY/sandboxes/$id"
  sdk deployed findAgain "$id"
}

job_is_over() {
  in_network nomad job allocs -json "$NOMAD_JOB" | jq 'all(.ClientStatus != "running")' | grep -qx true
}

# Not from inside the private network, which a test that ran out of time has lost.
remove_containers() {
  local NETWORK_ENTRY=()
  if [[ -z ${BATS_TEST_COMPLETED-} ]]; then with_storage podman logs --tail 12 node gateway || true; fi
  with_storage podman rm --all --force --time 0
  # A container's monitor runs podman once more when it ends, which mounts the storage again.
  wait_for 30 storage_is_unused
}

storage_is_unused() { ! pgrep --full "$PWD/storage" >/dev/null; }

NOMAD_JOB=
teardown() {
  if [[ -n $NOMAD_JOB ]]; then
    if [[ -z ${BATS_TEST_COMPLETED-} ]]; then find nomad -name '*.stderr.0' -exec tail -n 12 {} +; fi
    if in_network nomad job stop -detach "$NOMAD_JOB"; then wait_for 30 job_is_over || true; fi
  fi
  if [[ -d podman ]]; then remove_containers; fi
  mounts_under "$PWD/storage" | xargs --no-run-if-empty --delimiter '\n' umount
  common_teardown
}
