# shellcheck shell=bash disable=SC2034
# Real servers for the private network of scripts/sandbox.sh, which must have been made first.

REGISTRY=127.0.0.1:5000
PRIVATE_REGISTRY=127.0.0.1:5443

# start_registry [PORT [REGISTRY_SETTING=VALUE...]]: docker-registry. All instances share one storage folder.
start_registry() {
  local port=${1:-5000}
  cat >"$SCRATCH/registry.yml" <<END
version: 0.1
log: {level: error}
storage: {filesystem: {rootdirectory: "$SCRATCH/registry"}, delete: {enabled: true}}
END
  background env "REGISTRY_HTTP_ADDR=127.0.0.1:$port" "${@:2}" docker-registry serve "$SCRATCH/registry.yml"
  wait_for 20 listening "$port"
}

# publish SOURCE PATH:TAG [SKOPEO-OPTION...]: copies an image into the registry on the usual port.
publish() {
  in_network skopeo --insecure-policy copy --quiet --dest-tls-verify=false "${@:3}" "$1" "docker://$REGISTRY/$2"
}

# registry_blob DIGEST: the file in which the registry keeps it.
registry_blob() {
  echo "$SCRATCH/registry/docker/registry/v2/blobs/sha256/${1:7:2}/${1:7}/data"
}

await_registry_log() {
  local mark=mark-$RANDOM$RANDOM
  # The log is written after the response, so wait for a later request to show in it.
  in_network curl -s -o /dev/null "http://$REGISTRY/$mark"
  wait_for 10 grep -q "$mark" "$SCRATCH/background.log"
}

# new_requests: prints "METHOD PATH" for each request that the registry has served since the last call.
new_requests() {
  await_registry_log || return
  sed -nE '/\/mark-/d; s/.*"([A-Z]+ [^ ?]+).* HTTP\/.*/\1/p' "$SCRATCH/background.log"
  : >"$SCRATCH/background.log"
}

# docker_config JSON
docker_config() {
  mkdir -p "$DOCKER_CONFIG"
  echo "$1" >"$DOCKER_CONFIG/config.json"
}

# make_certificate: cert.pem and key.pem for 127.0.0.1, signed by themselves.
make_certificate() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
    -keyout key.pem -out cert.pem 2>/dev/null
}

# start_private_registry: with TLS by cert.pem, for the user "user" with the password "pass:word".
start_private_registry() {
  make_certificate
  htpasswd -Bbc htpasswd user pass:word 2>/dev/null
  start_registry "${PRIVATE_REGISTRY#*:}" REGISTRY_HTTP_TLS_{CERTIFICATE="$PWD/cert.pem",KEY="$PWD/key.pem"} \
    REGISTRY_AUTH_HTPASSWD_{REALM=test,PATH="$PWD/htpasswd"}
}

# start_s3: SeaweedFS, with a bucket called "bucket", and the environment that reaches it.
start_s3() {
  export AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY=test/secret+key AWS_REGION=us-east-1 \
    AWS_ENDPOINT_URL=http://127.0.0.1:8333 AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
  unset AWS_CA_BUNDLE AWS_ENDPOINT_URL_S3 AWS_SESSION_TOKEN AWS_PROFILE
  # For servers that use Amazon's own library.
  export AWS_EC2_METADATA_DISABLED=true
  mkdir -p "$SCRATCH/s3"
  printf '{"identities":[{"name":"tester","actions":["Admin","Read","Write","List"],"credentials":[%s]}]}' \
    "{\"accessKey\":\"$AWS_ACCESS_KEY_ID\",\"secretKey\":\"$AWS_SECRET_ACCESS_KEY\"}" >"$SCRATCH/s3/s3.json"
  # The server's parts talk through sockets with fixed names in /tmp, so each server gets a /tmp of its own.
  # The program is opened first, in case it lies there.
  # shellcheck disable=SC2016
  background unshare --mount sh -c 'exec 9<"$1" && mount --bind "$0" /tmp && shift && exec /proc/self/fd/9 "$@"' \
    "$SCRATCH/s3" "$("$ROOT/tests/lib/seaweedfs")" server -ip=127.0.0.1 -dir=/tmp -master.raftHashicorp \
    -master.volumeSizeLimitMB=256 -volume.max=100 -s3 -s3.config=/tmp/s3.json
  wait_for 60 s3_request bucket -X PUT -o /dev/null
  wait_for 60 s3_request bucket/ready -X PUT -d yes
}

# s3_request PATH [CURL-OPTION...]
s3_request() {
  in_network curl -sf --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "$AWS_ENDPOINT_URL/$1"
}
