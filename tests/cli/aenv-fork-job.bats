#!/usr/bin/env bats
# shellcheck disable=SC2016
# A CI job: workflows, what each cell is given, and what a failure leaves.
load ../lib/helpers
load ../lib/vm

xpath() {
  xmllint --xpath "$1" report.xml
}

@test "a workflow's cells are listed, and a wrong choice is refused before any starts" {
  cat >ci.yml <<'YAML'
jobs:
  test: {strategy: {matrix: {os: [box, none], size: [200M, huge], include: [{os: BOX, tags: [a, b]}]}}}
  nightly:
    strategy:
      matrix: ${{ fromJSON(needs.plan.outputs.cells) }}
YAML
  succeeds aenv-fork '${os}' --matrix ci.yml --job test --dry-run --json
  assert_json 'length == 4 and .[1].variables == {os: "box", size: "huge", tags: "[\"a\",\"b\"]", tags_0: "a", tags_1: "b"}'
  fails 125 "say with --job which job of the workflow to use: test, nightly" aenv-fork box --matrix ci.yml -- true
  fails 125 "ci.yml line 5: " aenv-fork box --matrix ci.yml --job nightly -- true
  local job=(--matrix ci.yml --job test -- true)
  fails 125 "os=none size=200M: " aenv-fork '${os}' "${job[@]}"
  fails 125 'size=huge tags=["a","b"]: --memory: ' aenv-fork box --memory '${size}' "${job[@]}"
  fails 125 "os=none size=200M: --cpus \${tags_0}: the cell has no variable 'tags_0'" \
    aenv-fork box --cpus '${tags_0}' --dry-run "${job[@]}"
  fails 125 "--repeat: that makes more than 100000 runs" aenv-fork box --repeat 30000 "${job[@]}"
  [[ ! -e aenv-results ]]
}

@test "cells choose their source and size, and running out of memory is explained with the logs" {
  aenv-vm start box --name parent
  aenv-vm exec parent -d -- sh -c 'echo database is down; exit 3'
  wait_for 60 sh -c 'aenv-vm ps parent | grep "exited 3"'
  echo 'include: [{from: parent, size: 256M}, {from: box, size: 128M}]' >matrix.yaml
  run -1 --separate-stderr aenv-fork '${from}' --memory '${size}' --matrix matrix.yaml -j 1 --json -- \
    sh -c 'test $from = box && dd if=/dev/zero of=/dev/null bs=100M count=1'
  assert_json '.failed == 2 and [.cells[].causes[].kind] == ["service-ended", "out-of-memory"]'
  assert_json '.cells[1].causes[0].text | test("killed dd .* has 128 MiB")'
  assert_equal "$(cat aenv-results/1-*/service.log)" "database is down"
  grep -q 'Out of memory' aenv-results/2-*/console.log
}

@test "a refused connection and the VM's own deadline are named" {
  needs_private_network
  [[ -w /dev/net/tun ]] || skip "this user cannot open /dev/net/tun"
  run -1 --separate-stderr in_network aenv-fork box --repeat 1 --net nat --deny all -- \
    sh -c 'nslookup -type=a registry.test; nc -w 5 203.0.113.9 22'
  assert_contains "$output" "# refused registry.test (dns): the network policy"
  assert_contains "$output" "# refused 203.0.113.9:22 (tcp): the network policy"
  aenv-fork box --repeat 1 --ttl 1h --name cell --keep-failed -o late -- sh -c 'echo up; sleep 1234' >out &
  local fork=$!
  wait_for 60 grep -qs up late/1/run-1/output.log
  aenv-vm ttl cell-1-1 2s
  assert_status 1 "$fork"
  output=$(<out)
  assert_contains "$output" "# the VM's --ttl of 2 s ran out"
  assert_contains "$output" "# open a shell in it: aenv-vm resume $(aenv-vm ls -q) && aenv-vm shell "
}

@test "each cell chooses its service, whose log is saved when the cell fails" {
  needs_private_network
  [[ -w /dev/net/tun ]] || skip "this user cannot open /dev/net/tun"
  aenv-vm start box --name db
  aenv-vm exec db -d -- sh -c 'echo listening; exec httpd -f -h /etc'
  wait_for 30 guest db 'wget -qO /dev/null http://127.0.0.1/passwd'
  aenv-snap create db --name web
  aenv-vm rm db
  echo 'db: [web, box]' >matrix.yaml
  run -1 --separate-stderr in_network aenv-fork box --matrix matrix.yaml --service 'db=${db}' --json -- \
    sh -c 'wget -qO /dev/null http://db/passwd && exit 7'
  assert_json '.cells[0] | .reason == "exit status 7" and .causes == [] and .notes == []'
  assert_json '.cells[1].causes[0].text | test("refused db:80 .*nothing listens")'
  assert_equal "$(cat aenv-results/1-web/service-db.log)" listening
  [[ -e aenv-results/2-box/console-db.log ]]
  no_vms
}

@test "--repeat gives a failure rate, with streamed output, the suite's own cases and wildcards" {
  needs xmllint prove
  run -1 --separate-stderr aenv-fork box --repeat 2 --stream -w /tmp --junit report.xml --junit-from reports \
    --junit-from 'broken*' --junit-from absent.xml --collect '**/*.xml' --collect '/etc/pas?wd' --collect '*.none' -- sh -c '
    mkdir -p reports/deep && echo "<a" >broken.txt && printf "run $AENV_RUN\nno end"
    test $AENV_RUN = 1 || outcome="<failure>wrong</failure>"
    echo "<testsuite name=\"s\"><testcase name=\"adds\" line=\"1\">$outcome</testcase></testsuite>" >reports/deep/a.xml
    test -z "$outcome"'
  assert_contains "$stderr" $'[default (run 2)] run 2\n'
  assert_contains "$stderr" $'[default (run 1)] no end\n'
  assert_contains "$output" $'# test cases: 0 passed, 1 failed\n# failed: adds\n'
  assert_contains "$output" "# /tmp/broken.txt was not read: it is not valid XML at line 1"
  assert_contains "$output" "# absent.xml was not read: the guest has no such file"
  assert_contains "$output" "# *.none was not collected: nothing in the guest matches it"
  assert_contains "$output" "# default: failed 1 of 2 runs (50%)"
  assert_equal "$(xpath 'concat(/*/@tests, /*/@failures, //testcase[@name="adds"][failure]/@classname)')" "42s [default (run 2)]"
  assert_equal "$(cd aenv-results/1/run-1 && find . -type f | sort | xargs)" "./files/passwd ./files/reports/deep/a.xml ./output.log"
}

@test "the reported commands open a kept cell, and a saved one here and after a push, and no secret is left" {
  export TOKEN=tok-3f9a1c77e2
  echo checkout >file
  echo "v: [\"it's\"]" >matrix.yaml
  run -1 --separate-stderr aenv-fork box --matrix matrix.yaml --copy .:/src -w /src -u user -e LEAK="$TOKEN" \
    --secret id=token,env=TOKEN --keep-failed --save-failed --stream --json --collect '/tmp/*.xml' \
    --junit-from /tmp/r.xml --junit report.xml -- sh -c 't=$(cat /run/secrets/token); ls -d aenv-results report.xml 2>/dev/null
      printf "got \033[1m%s\033[m%s\n" "${t%%-*}" "-${t#*-}"
      echo "<testsuite><testcase name=\"$t\"><failure/></testcase></testsuite>" >/tmp/r.xml; false'
  echo "$output" >report.json
  assert_contains "$stderr" "[v=it's] got ***"
  assert_json '.cells[0].tests.failures[0].name == "***"'
  assert_json '.cells[0].shell_after_push | contains("--net none")'
  assert_equal "$(cat aenv-results/1-*/output.log)" "got ***"
  grep -q 'name="\*\*\*"' aenv-results/1-*/files/r.xml
  refute grep -r "$TOKEN" aenv-results report.xml report.json
  local snapshot probe='echo "seen $v $(id -un) $(cat file) $LEAK."; exit' expected="seen it's user checkout ."
  snapshot=$(jq -r '.cells[0].snapshot' report.json)
  succeeds sh -c "$(jq -r '.cells[0].shell' report.json)" <<<"$probe"
  assert_contains "$output" "$expected"
  aenv-vm rm --all
  succeeds aenv-lsmt cat "$snapshot" -o disk.raw
  refute grep -q "$TOKEN" disk.raw
  succeeds sh -c "$(jq -r '.cells[0].push | sub("DEST"; "dir:repo:cell")' report.json)"
  seen_elsewhere() { AENV_STATE_DIR=$(other_state empty) sh -c "$1" <<<"$probe"; }
  succeeds seen_elsewhere "$(jq -r '.cells[0].shell_after_push | sub("DEST"; "dir:repo:cell")' report.json)"
  assert_contains "$output" "$expected"
}
