#!/usr/bin/env bats
# shellcheck disable=SC2016
# The commands through a gateway.
load ../lib/helpers
load ../lib/vm
load ../lib/api
load ../lib/build
load ../lib/remote
load ../lib/cluster

setup_file() { cluster_setup_file; }
setup() { cluster_setup; }
teardown() { cluster_teardown; }

count_on() {
  vms_on "$1" | wc -w
}

@test "a build, forks and a matrix spread over a cluster, and a command outlasts its gateway" {
  start_cluster --max-sandboxes 1
  point_at "$API" "$E2B_API_KEY"
  echo built >file
  dockerfile 'COPY file /file'
  succeeds remote aenv-build --name app
  local first=$output

  echo 'n: [1, 2, 3, 4]' >matrix.yaml
  succeeds remote aenv-fork app --matrix matrix.yaml --collect /tmp/n -- sh -c 'echo "$(cat /file) $n" >/tmp/n'
  assert_equal "$(cat aenv-results/*/files/n | xargs)" "built 1 built 2 built 3 built 4"
  for node in a b c; do prints_nothing vms_on "$node"; done

  # Its own node is full.
  succeeds remote aenv-vm start app --name parent -l job=7
  fails 1 "is already named 'parent'" remote aenv-vm start app --name parent
  remote aenv-vm exec parent -- sh -c 'echo mark >/dev/mark'
  succeeds remote aenv-fork parent -n 2 --name child
  assert_equal "$(count_on a) $(count_on b) $(count_on c)" "1 1 1"
  assert_equal "$(remote aenv-vm ls -q --filter label=job=7 | wc -l)" 3
  assert_equal "$(remote aenv-snap ls --json | jq -c 'map(.names)')" '[["base"],["app"]]'
  fails 75 "full" remote aenv-vm start app

  mkfifo input
  "${REMOTE[@]}" aenv-vm exec child-2 -i -- sh -c 'cat /dev/mark -; exit 5' <input >out 3>&- &
  local command=$!
  exec 7>input
  wait_for 20 grep -q mark out
  end_process KILL "${GATEWAY_PID[8400]}"
  echo later >&7
  exec 7>&-
  start_gateway 8400
  assert_status 5 "$command"
  assert_equal "$(xargs <out)" "mark later"
  succeeds remote aenv-vm rm --all
  for node in a b c; do prints_nothing vms_on "$node"; done

  # A name that has gone is never taken for the start of an ID.
  local vm
  vm=$(remote aenv-vm start app)
  remote aenv-vm rm "$(remote aenv-vm start app --name "${vm:0:5}")"
  fails 3 "${vm:0:5}" remote aenv-vm inspect "${vm:0:5}"
  remote aenv-snap create "$vm" --name "${first:0:5}"
  remote aenv-snap rm "${first:0:5}"
  fails 3 "${first:0:5}" remote aenv-snap inspect "${first:0:5}"
  remote aenv-snap inspect "${first:0:6}"
  remote aenv-vm rm "${vm:0:6}"

  # Versions are the cluster's too. These builds run no step.
  local version ids=()
  for version in 2 3 4; do
    dockerfile 'COPY file /file' "ENV VERSION=$version"
    ids[version]=$(remote aenv-build --name app --no-snapshot --keep 2)
  done
  assert_equal "$(for name in app app~1 app~2; do remote aenv-store inspect "$name" | jq -r .id; done | xargs)" \
    "${ids[4]} ${ids[3]} ${ids[2]}"
  assert_equal "$(remote aenv-snap inspect "$first" | jq -c .names)" '[]'
}

@test "links, services, resets and the tree work through a gateway, each on one node" {
  start_cluster
  point_at "$API" "$E2B_API_KEY"
  local db app service node
  db=$(remote aenv-vm start base --name db)
  remote aenv-vm exec db -- sh -c 'mkdir /www; hostname >/www/index.html; httpd -h /www'
  remote aenv-snap create db --name web
  node=$(nodes_of "$db")
  # Left to itself, the gateway would spread these over the nodes.
  succeeds remote aenv-fork base -n 3 --name app --link db:shared --service own=web
  assert_equal "$(count_on "$node")" 7
  app=${lines[0]}
  remote aenv-vm rm app-2 app-3
  assert_equal "$(remote aenv-vm exec app-1 -- sh -c 'touch /mark; wget -qO- shared own' | xargs)" "db db"

  "${REMOTE[@]}" aenv-vm exec app-1 -- sh -c 'echo begun; sleep 600' >out 2>errors 3>&- &
  local command=$!
  wait_for 30 grep -q begun out
  remote aenv-vm reset app-1
  assert_status 125 "$command"
  assert_contains "$(<errors)" "has been reset"
  assert_equal "$(remote aenv-vm exec "$app" -- sh -c '[ ! -e /mark ] && wget -qO- shared own' | xargs)" "db db"
  service=$(remote aenv-vm inspect app-1 | jq -r '.links[] | select(.service).vm')
  assert_equal "$(remote aenv-vm exec "$service" -- hostname)" own
  assert_equal "$(remote aenv-vm tree app-1)" "$app app-1  running"$'\n'"└─ $service  running  service own"

  # A VM that is stored in the repository comes back to be reset.
  remote aenv-vm rm app-1
  remote aenv-vm pause db
  remote aenv-vm reset db
  remote aenv-vm exec db -- test ! -e /www
  assert_equal "$(vms_on "$node")" "$db"
}
