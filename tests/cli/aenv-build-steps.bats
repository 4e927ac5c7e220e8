#!/usr/bin/env bats
# shellcheck disable=SC2016
# What each instruction leaves on the disk.

load ../lib/helpers
load ../lib/vm
load ../lib/build
load ../lib/images

# files_in DISK-OR-FOLDER: without times, and without what a runtime puts there.
files_in() {
  list-tree "$1" | sed -E 's/ mtime=[^ ]*//; \%^\./(etc/(hosts|hostname|resolv\.conf)|run/\.containerenv) %d'
}

@test "a Dockerfile of several stages leaves the files and settings that buildah does" {
  needs buildah skopeo
  needs_root_for_umoci
  needs_private_network
  mkdir -p context/{src/deep,src/empty,logs,docs,pack/dir}
  cd context
  for file in a.txt b.txt 'with space' größe src/main.c src/main.o src/deep/.hidden logs/{old,keep}.log docs/x.md pack/dir/f; do
    echo "$file" >"$file"
  done
  chmod 751 src/main.c
  chown 1234:1234 b.txt
  ln -s main.c src/link
  ln -s nowhere src/dangling
  ln pack/dir/f pack/dir/g
  tar czf pack.tgz --numeric-owner --owner=7 --group=8 -C pack dir
  gzip -k a.txt
  printf '%s\n' '**/*.o' 'logs/*' '!logs/keep.log' docs pack >.dockerignore
  cat >Dockerfile <<END
ARG BASE=base
FROM \$BASE AS tool
ARG VERSION=1
WORKDIR /out
RUN echo "tool \$VERSION" >tool && chmod 4755 tool && chown 5:6 tool && ln tool twin && mkfifo pipe
END
  cat >>Dockerfile <<'END'

from ${BASE}
ENV APP=/app \
    # a comment within
    MESSAGE="two  words" EMPTY=
ENV OLD the older form
WORKDIR $APP
COPY . all/
COPY *.txt src ./
COPY --chown=user:staff --chmod=755 ["with space", "größe", "owned/"]
COPY --chown=1000 a.txt ${MISSING:-renamed}
ADD pack.tgz a.txt.gz added/
COPY --from=tool /out /opt/tool
RUN rm -r all/src/deep /bin/vi && echo "$MESSAGE|$OLD|$VERSION|$HOME|$(umask)" >said
USER user
RUN ["sh", "-c", "echo $(id) $HOME $PWD >/home/user/who"]
LABEL a=1 "b c"="d e"
EXPOSE 80 53/udp
STOPSIGNAL SIGINT
ENTRYPOINT ["env"]
CMD echo $APP
END
  cd "$SCRATCH/work"
  aenv-store tag box base
  aenv-build --name ours --no-snapshot --build-arg VERSION=3.10 context
  check_disk ours

  unset DOCKER_CONFIG
  buildah=(in_network buildah --root "$PWD/storage" --runroot "$PWD/run" --storage-driver vfs)
  cp -R "$(busybox_image)" base
  "${buildah[@]}" tag "$("${buildah[@]}" pull -q oci:base)" base
  "${buildah[@]}" build -q --pull-never --isolation chroot --identity-label=false --build-arg VERSION=3.10 \
    --ulimit "nofile=$(ulimit -Hn):$(ulimit -Hn)" --ulimit nproc=4096:4096 \
    -t oci:theirs:latest context
  umoci --log error raw unpack --image theirs:latest unpacked
  diff <(files_in unpacked) <(files_in disk.raw)
  assert_text app/said $'two  words|the older form||/root|0022\n'

  aenv-push ours dir:repo:ours
  config=$(grep -rlF '"StopSignal"' repo | xargs jq -S '.config // empty | .Env |= sort')
  assert_equal "$config" "$(skopeo inspect --config oci:theirs | jq -S '.config | .Env |= sort')"
}

@test "here-documents, mounts and the newer flags" {
  mkdir -p src/a/b
  echo one >src/a/b/one.c
  echo two >src/a/two.h
  cat >Dockerfile <<'END'
FROM box
ENV WHO=world
COPY --chmod=+x <<greet <<-"raw" /bin/
#!/bin/sh
echo "hello $WHO" "\$1"
greet
	$WHO
	raw
RUN <<EOF
greet you >/greeted
# No process outlives its step, and a closed pipe ends its writer.
sleep 999 &
yes | head -n 1 >/yes
EOF
RUN <<EOF
#!/bin/awk -f
BEGIN { print ENVIRON["WHO"] >"/awk" }
EOF
COPY --parents --exclude=**/*.h src/./a /kept/
SHELL ["/bin/env", "SET=by the shell", "sh", "-ec"]
RUN --mount=source=src,target=/in/src --mount=type=cache,target=/cache --mount=type=tmpfs,target=/t \
  cp /in/src/a/two.h /cache; touch /t/gone; if touch /in/src/new || pidof sleep; then exit 1; fi
RUN --mount=type=cache,target=/cache cat - /cache/two.h <<EOF >/cached
$SET
EOF
VOLUME /data
END
  builds RRRRRRR --name n --no-snapshot
  check_disk n
  assert_file bin/greet mode=100755
  assert_text bin/raw $'$WHO\n'
  assert_text greeted $'hello world you\n'
  assert_text yes $'y\n'
  assert_text awk $'world\n'
  assert_text kept/a/b/one.c $'one\n'
  assert_text cached $'by the shell\ntwo\n'
  assert_file data mode=40755
  refute grep -E '^\./(in|t|cache|dev/[^ ]*|kept/a/two.h) ' tree.txt
}

@test "a root filesystem can be added to scratch, with files where the guest has mounts" {
  mkdir -p root/{bin,dev,etc,proc}
  cp "$(command -v busybox)" root/bin
  ln -s busybox root/bin/sh
  echo '192.0.2.1 ours' >root/etc/hosts
  ln -s ../run/resolv.conf root/etc/resolv.conf
  touch root/dev/kept root/proc/kept
  tar cJf root.tar.xz -C root .
  printf '%s\n' 'FROM scratch' 'ADD root.tar.xz /' 'RUN busybox cat /etc/resolv.conf >/resolver' >Dockerfile
  builds RR --name n --no-snapshot
  check_disk n
  assert_text etc/hosts $'192.0.2.1 ours\n'
  assert_file etc/resolv.conf content=../run/resolv.conf
  assert_file dev/kept size=0
  assert_file proc/kept size=0
  assert_contains "$(file_of n /resolver)" nameserver
}

@test "destinations follow links, even dangling ones, except with --link" {
  mkdir -p dir/sub pack/lib
  echo text | tee file dir/sub/file >pack/lib/packed
  tar cf pack.tar -C pack lib/packed
  cat >Dockerfile <<'END'
FROM box AS seed
COPY dir /seed
FROM box
RUN for name in work folder file unpack linked; do ln -s /real/$name /$name; done && \
  mkdir -p /real/linked /real/unpack/usr/lib && ln -s /usr/lib /real/unpack/lib
WORKDIR /work
COPY --chown=user --chmod=750 dir /folder/new
COPY file /file
ADD --chown=7:8 pack.tar /unpack
COPY --link file /linked/
RUN --mount=type=cache,from=seed,source=/seed,target=/c cp /c/sub/file seeded && echo changed >/c/sub/file
RUN --mount=type=cache,from=seed,source=/seed,target=/c cp /c/sub/file kept
END
  builds RRRRRRRRR --name n --no-snapshot
  check_disk n
  assert_file real/folder/new mode=40750 owner=1000:1000
  assert_file real/folder/new/sub/file mode=100750 owner=1000:1000
  assert_text real/file $'text\n'
  assert_file real/unpack/usr/lib/packed owner=7:8
  assert_file linked mode=40755
  assert_text linked/file $'text\n'
  refute grep real/linked/ tree.txt
  assert_text real/work/seeded $'text\n'
  assert_text real/work/kept $'changed\n'
}

@test "each of forty steps is a layer of its own" {
  dockerfile 'WORKDIR /'{1..40}
  aenv-build --name n --no-snapshot
  assert_equal "$(aenv-lsmt layers n | wc -l)" $(($(aenv-lsmt layers box | wc -l) + 40))
  assert_contains "$(aenv-lsmt blame n -d --path /33)" 'WORKDIR /33'
}
