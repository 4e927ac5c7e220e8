#!/usr/bin/env bats
# shellcheck disable=SC2012,SC2016
# S3 is covered in aenv-push.bats, and the races with pushes step by step in tests/unit/repo.

load ../lib/helpers
load ../lib/images
load ../lib/registry

setup_file() {
  seed_state make_images
}

make_images() {
  layer base.tar 'f base'
  for name in a b c; do
    layer top.tar "f $name size=50000"
    make_layout layout base.tar top.tar
    aenv-pull oci:layout --name $name --size 16M
  done
}

setup() {
  common_setup
  needs jq
  aenv-push a dir:repo:a
  aenv-push b dir:repo:b
}

pulls_afresh() {
  rm -rf "$(other_state fresh)"
  succeeds aenv-pull "$1" --eager --state-dir "$(other_state fresh)"
}

@test "ls gives a table, names or JSON" {
  succeeds aenv-repo ls dir:repo
  [[ ${lines[0]} == NAME*KIND*SIZE*MANIFEST && ${lines[1]} == "a "*image* && ${#lines[@]} == 3 ]]
  succeeds aenv-repo ls dir:repo -q
  assert_equal "$output" $'a\nb'
  succeeds aenv-repo ls dir:repo --json
  assert_json '.[1].manifest == $digest and .[1].size_bytes > 50000' --arg digest "$(digest_of <repo/names/b)"
  fails 3 "there is no repository there" aenv-repo ls dir:elsewhere
  fails 2 "without a name" aenv-repo ls dir:repo:a
}

@test "rm checks every name before it removes one" {
  fails 3 "dir:repo:typo: there is no such name" aenv-repo rm dir:repo:{a,typo}
  fails 2 "and :NAME" aenv-repo rm dir:repo
  succeeds aenv-repo rm dir:repo:a --dry-run
  assert_equal "$output $(ls repo/names | paste -sd' ')" "dir:repo:a a b"
  succeeds aenv-repo rm -f dir:repo:{a,typo}
  assert_equal "$(ls repo/names)" b
}

@test "prune removes only what no name needs" {
  touch repo/objects/README
  prints_nothing aenv-repo prune dir:repo
  aenv-repo rm dir:repo:a
  before=$(ls repo/objects)
  prints_nothing aenv-repo prune dir:repo --grace 0 --older-than 1h
  plan=$(aenv-repo prune dir:repo --grace 0 --dry-run)
  assert_equal "$(ls repo/objects)" "$before"

  succeeds aenv-repo prune dir:repo --grace 0
  assert_equal "$output" "$plan"
  assert_equal "${#lines[@]} $(ls repo/objects | wc -l)" "3 5"
  pulls_afresh dir:repo:b
}

@test "what a name has left outlives it by a week, for hosts that pulled it lazily" {
  local name
  touch -d '1 year ago' repo/{objects,names,recent}/*
  prints_nothing aenv-repo prune dir:repo
  prints_nothing ls repo/recent
  for name in a b; do aenv-pull dir:repo:$name --name $name --state-dir "$(other_state lazy)"; done
  aenv-push c dir:repo:a
  aenv-push c dir:repo:a
  aenv-repo rm dir:repo:b
  assert_equal "$(ls repo/recent | wc -l)" 3
  touch -d '6 days ago' repo/recent/*
  prints_nothing aenv-repo prune dir:repo
  for name in a b; do
    aenv-lsmt cat $name -o $name.raw
    aenv-lsmt cat $name --state-dir "$(other_state lazy)" | cmp - $name.raw
  done

  touch -d '8 days ago' repo/recent/*
  prints_nothing aenv-repo prune dir:repo --grace 30d
  succeeds aenv-repo prune dir:repo
  assert_equal "${#lines[@]}" 6
  prints_nothing ls repo/recent
  pulls_afresh dir:repo:a
}

@test "prune spares what a push has claimed, and clears up after dead ones" {
  top=$(jq -r '.layers[1].digest[7:]' repo/names/a)
  aenv-repo rm dir:repo:a
  echo "$top" >repo/claims/push-1
  touch repo/objects/.tmp-{new,old}
  aenv-repo prune dir:repo --grace 0
  [[ -e repo/objects/$top ]]
  touch -d '2 days ago' repo/claims/push-1 repo/objects/.tmp-old
  aenv-repo prune dir:repo --grace 0
  [[ ! -e repo/objects/$top && ! -e repo/objects/.tmp-old && -e repo/objects/.tmp-new ]]
  prints_nothing ls repo/claims
}

@test "a damaged name stops a prune, and can be removed" {
  before=$(ls repo/objects)
  truncate -s 20 repo/names/a
  fails 4 "name a: manifest" aenv-repo prune dir:repo
  assert_equal "$(ls repo/objects)" "$before"
  fails 4 "the manifest of 'a' is damaged" aenv-repo ls dir:repo
  succeeds aenv-repo rm dir:repo:a
  succeeds aenv-repo prune dir:repo
}

@test "prune leaves a folder alone that is no repository" {
  rm repo/aenv-repository repo/names/*
  before=$(ls repo/objects)
  fails 3 "there is no repository there" aenv-repo prune dir:repo
  assert_equal "$(ls repo/objects)" "$before"
}

@test "every push survives prunes that run beside it" {
  (while [[ ! -e stop ]]; do aenv-repo prune dir:repo --grace 0 >>pruned || touch failed; done) 3>&- &
  pruner=$!
  for name in c a b c a b c a b c; do
    aenv-push $name dir:repo:moving && pulls_afresh dir:repo:moving && aenv-repo rm -f dir:repo:{a,b} || touch failed
  done
  touch stop
  wait $pruner
  [[ ! -e failed && -s pruned ]]
}

@test "a name goes alone from a registry, even from one that deletes nothing, and a registry is not pruned" {
  needs docker-registry curl
  needs_private_network
  start_registry 5000
  start_registry 5001 REGISTRY_STORAGE_DELETE_ENABLED=false
  export AENV_PLAIN_HTTP_REGISTRIES=127.0.0.1:5000,127.0.0.1:5001
  for port in 5000 5001; do
    place=docker://127.0.0.1:$port/app$port
    for name in one two; do in_network aenv-push a "$place:$name"; done
    succeeds in_network aenv-repo rm "$place:one"
    assert_equal "$(in_network aenv-repo ls "$place" -q)" two
    fails 3 "$place:one" in_network aenv-pull "$place:one"
    fails 3 "$place:one" in_network aenv-repo rm "$place:one"
    succeeds in_network aenv-pull "$place:two"
    in_network curl -sf "http://127.0.0.1:$port/v2/app$port/tags/list" | jq -c '.tags | sort' >>tags
    id=$(in_network aenv-push b "$place:one" --json | jq -r .id)
    assert_equal "$(in_network aenv-pull "$place:one")" "$id"
  done
  assert_equal "$(<tags)" $'["two"]\n["one","two"]'
  fails 2 "its own garbage collection" in_network aenv-repo prune "$place"
}

@test "a layer of over 64 MiB reaches a registry in chunks" {
  needs docker-registry curl
  needs_private_network
  start_registry
  layer big.tar 'f big size=68000000'
  make_layout big big.tar
  succeeds in_network aenv-push "$(aenv-pull oci:big --size 256M)" "docker://$REGISTRY/big" --plain-http
  assert_equal "$(new_requests | grep -c ^PATCH)" 2
}
