# make            the programs, in build/bin
# make demo       set up, then walk the whole pipeline on a small image
# make test       set up, then run every test
# make lint       check the C++, the shell scripts, the Python, the JavaScript and the manual
# make bench      measure beside the peers
# make stress     kills, full disks, I/O errors, power cuts, a soak, clusters and ThreadSanitizer; needs root
# make fuzz       every parser under libFuzzer, ASan and UBSan
# make hosts      clean Debian roots, the archive and a nested host with systemd; needs root
# make dist       an archive that runs on any host, in build/
# make deb        a Debian package, in build/
# make install    honours PREFIX and DESTDIR, as does uninstall
#
# KERNEL='FILE...' bundles the guest kernel in those packages or folders instead of fetching the distribution's.
# KERNEL=host takes the running one, and KERNEL=none bundles none.
# TESTS, BENCH, STRESS, HOSTS and FUZZ each take names to choose among those. WERROR=1 makes warnings errors.

PREFIX ?= /usr/local
BUILD ?= build
# The last choice holds, so that `sudo make install` installs what was built.
KERNEL ?= $(file <$(BUILD)/obj/kernel-choice)
# Ubuntu 22.04's own compiler is too old, and set-up installs this one beside it.
ifeq ($(origin CXX) $(shell g++ -dumpversion 2>/dev/null),default 11)
CXX := g++-12
endif
JOBS ?= $(shell nproc)
# Results are cached by content wherever ccache is installed.
CCACHE ?= $(shell command -v ccache)
export CCACHE_BASEDIR := $(CURDIR)
export BUILD

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL)$(filter -j%,$(MAKEFLAGS)),0)
MAKEFLAGS += -j$(JOBS)
endif

LANGUAGE := -std=c++20 -pthread -Ilibaenv-core -isystem /usr/include/fuse3 -D_FILE_OFFSET_BITS=64
# Ubuntu 22.04's kernel headers and liburing are too old for ublk.
UBLK_PROBE := -include linux/ublk_cmd.h -include liburing.h -E -dM -x c++ /dev/null
WITHOUT_UBLK := $(shell [ "$$($(CXX) $(CPPFLAGS) $(UBLK_PROBE) 2>/dev/null | grep -cwE 'UBLK_F_USER_RECOVERY|IORING_SETUP_SQE128')" = 2 ] || echo 1)
LANGUAGE += $(if $(WITHOUT_UBLK),-DAENV_WITHOUT_UBLK)
# Designated initializers leave fields at their defaults on purpose.
WARNINGS := -Wall -Wextra -Wconversion -Wno-missing-field-initializers $(if $(WERROR),-Werror)
HARDENING := -fstack-protector-strong -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -D_GLIBCXX_ASSERTIONS
# With -fipa-modref, GCC 12 drops the first value of a variable that a callee assigns from a call that may throw, even
# if the callee catches the exception. Clang has no such pass, and refuses the option.
GCC_ONLY := -fno-ipa-modref -fpch-preprocess -Wno-subobject-linkage
# GCC spends a tenth of its time collecting its own garbage, unless it may first use this many KiB.
GCC_ONLY += --param ggc-min-heapsize=700000
COMPILER := $(shell $(CXX) --version 2>/dev/null | head -n 1 | tr -d "'")
ifneq ($(findstring clang,$(COMPILER)),)
GCC_ONLY :=
CLANG_ONLY := -fpch-instantiate-templates -Xclang -fno-pch-timestamp
endif

# The linker drops what a program never calls. The C++ runtime and yaml-cpp are linked in, which saves a millisecond
# at every start.
LINK = $(CXX) -pthread $(LDFLAGS) -Wl,--as-needed,--gc-sections,-z,relro,-z,now -static-libstdc++ -static-libgcc
# Code that is dropped may name a library that a listed one loads anyway, as Debian 13's libcrypto does libzstd. Without
# this option, the linker would refuse that.
LINK += -Wl,--copy-dt-needed-entries
has_static = $(filter /%,$(shell $(CXX) -print-file-name=lib$(1).a))

# Each shared library delays a program's start, libcurl by milliseconds. So a program is given only the libraries
# that it needs, and one that comes to call another fails to link.
FOR_STORE := -lisal -lzstd -llz4 -l:libyaml-cpp.a
# Many programs want only SHA-256 of libcrypto, which takes a millisecond to load.
FOR_VMS := $(FOR_STORE) -lresolv $(if $(call has_static,crypto),-l:libcrypto.a,-lcrypto)
# The last three come with libcurl anyway.
FOR_REPOSITORIES := $(FOR_STORE) -lcurl -lexpat -lmnl -lresolv -lssl -lcrypto -lcom_err
FOR_IMAGES := $(FOR_REPOSITORIES) -larchive -lext2fs
FOR_SERVERS := $(FOR_IMAGES) -lz
$(foreach name,aenv aenv-vm aenv-snap aenv-fork aenv-net aenv-store,$(eval libraries.$(name) := $(FOR_VMS)))
$(foreach name,aenv-cache aenv-repo,$(eval libraries.$(name) := $(FOR_REPOSITORIES)))
$(foreach name,aenv-build aenv-pull aenv-push aenv-volume,$(eval libraries.$(name) := $(FOR_IMAGES)))
$(foreach name,aenv-api aenv-gateway,$(eval libraries.$(name) := $(FOR_SERVERS)))
libraries.aenv-fork += $(if $(call has_static,expat),-l:libexpat.a,-lexpat)
libraries.aenv-copy-disk := $(FOR_VMS) -lext2fs -lcom_err
libraries.aenv-supervisor := $(FOR_VMS) -lmnl
libraries.aenv-doctor := $(FOR_VMS) -lmnl -lext2fs -lcom_err
libraries.aenv-kernel-import := $(FOR_STORE) -larchive -lext2fs -lcom_err -lcrypto
libraries.aenv-lsmt := $(FOR_STORE) -lext2fs -lcom_err -lcrypto
libraries.aenv-net-helper := -lnftables -lmnl -lresolv
libraries.aenv-remote := -lssl -lcrypto
libraries.aenv-ublkd := $(FOR_STORE) -luring -lfuse3 -lcrypto
ALL_LIBRARIES := $(FOR_SERVERS) -luring -lfuse3 -lnftables

# The guest agent runs in images that have no C library. Where a distribution ships these only as shared libraries,
# as Fedora does, it takes copies of them along in its initramfs.
GUEST_LIBRARIES := archive acl nettle zstd lz4 lzma bz2 z crypto
SHARED_GUEST ?= $(strip $(foreach name,$(GUEST_LIBRARIES),$(if $(call has_static,$(name)),,1)))
# A static program cannot look up hosts or accounts. With these options the agent fails to link if it comes to call
# either function, and the linker does not warn of the calls in code that it drops.
WITHOUT_NSS := -Wl,--wrap=getaddrinfo,--wrap=getpwuid_r

# Helpers that only our own programs run.
HELPERS := aenv-supervisor aenv-net-helper aenv-kernel-import aenv-doctor aenv-remote aenv-copy-disk
PROGRAMS := $(filter-out aenv-guest aenv-launcher aenv-qemu-preload,$(notdir $(wildcard cmd/*)))

ARCHIVE := $(BUILD)/libaenv-core.a
COMMANDS := $(addprefix $(BUILD)/bin/,$(filter-out $(HELPERS),$(PROGRAMS)))
LIBEXEC := $(addprefix $(BUILD)/libexec/aenv/,$(filter $(HELPERS),$(PROGRAMS)))
GUEST := $(if $(wildcard cmd/aenv-guest),$(BUILD)/bin/aenv-guest)
PRELOAD := $(if $(wildcard cmd/aenv-qemu-preload),$(BUILD)/libexec/aenv/aenv-qemu-preload.so)
PROFILE := $(BUILD)/share/aenv/apparmor/aenv
LAUNCHER := $(BUILD)/launcher
KERNEL_FOLDER := $(BUILD)/libexec/aenv/kernel
UNIT_TESTS := $(patsubst tests/unit/%/,$(BUILD)/tests/%,$(wildcard tests/unit/*/))
TEST_TOOLS := $(patsubst tests/tools/%.cc,$(BUILD)/tests/tools/%,$(wildcard tests/tools/*.cc))
FAULTS := $(BUILD)/tests/tools/faults.so

.PHONY: all programs test-programs kernel demo test lint bench stress tsan fuzz second-compiler hosts dist deb install uninstall clean FORCE
.SECONDEXPANSION:
.SECONDARY:
.DELETE_ON_ERROR:

all: programs kernel
programs: $(COMMANDS) $(LIBEXEC) $(GUEST) $(PRELOAD) $(PROFILE)
test-programs: $(LAUNCHER) $(UNIT_TESTS) $(TEST_TOOLS) $(FAULTS)

# A file that changes only when the text does, so that a target can depend on the value of a variable.
define remember
@mkdir -p $(@D)
@echo '$(1)' | cmp -s - $@ || echo '$(1)' >$@
endef

$(BUILD)/obj/options: FORCE
	$(call remember,$(COMPILER) $(HARDENING) $(CPPFLAGS) $(CXXFLAGS) $(WITHOUT_UBLK))

include scripts/units.mk

CORE ?= $(sort $(dir $(wildcard libaenv-core/*/*.cc libaenv-core/*/*/*.cc)))
CORE_OBJECTS := $(call objects_of,$(CORE))
FUZZ_TARGETS := $(filter-out %/entry.o,$(call objects_of,tests/fuzz))

$(BUILD)/obj/members: FORCE
	$(call remember,$(CORE_OBJECTS))

# The archive is thin: it refers to the objects, and holds no copy of them.
$(ARCHIVE): $(CORE_OBJECTS) $(BUILD)/obj/members
	@rm -f $@
	@$(AR) rcsT $@ $(CORE_OBJECTS)

define link
@mkdir -p $(@D)
@echo "LINK $@"
@$(LINK) $(filter %.o,$^) $(filter %.a,$^) $(1) -o $@
endef

$(COMMANDS) $(LIBEXEC): $$(call objects_of,cmd/$$(@F)) $(ARCHIVE)
	$(call link,$(libraries.$(@F)))

GUEST_FOLDER := $(BUILD)/libexec/aenv/guest-libraries
$(BUILD)/obj/guest-choice: FORCE
	$(call remember,$(SHARED_GUEST))

$(GUEST): $(call objects_of,cmd/aenv-guest) $(ARCHIVE) $(BUILD)/obj/guest-choice
	$(call link,-s $(if $(SHARED_GUEST),-larchive -lcrypto,-static $(WITHOUT_NSS) $(GUEST_LIBRARIES:%=-l%)))
	@rm -rf $(GUEST_FOLDER)
ifneq ($(SHARED_GUEST),)
	@ldd $@ | grep -o '/[^ ]*' | while read -r file; do install -D "$$file" "$(GUEST_FOLDER)$$file" || exit; done
endif

$(PROFILE): scripts/deploy/apparmor/aenv
	@install -D -m 644 $< $@

$(LAUNCHER): $(call objects_of,cmd/aenv-launcher)
	@echo "LINK $@"
	@$(CXX) -static -s -Wl,--gc-sections $^ -o $@

$(PRELOAD): $(call objects_of,cmd/aenv-qemu-preload)
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(CXX) -shared -nodefaultlibs $(LDFLAGS) -Wl,--no-undefined,-z,relro,-z,now $^ -lc -lgcc -o $@

$(UNIT_TESTS): $$(call objects_of,tests/unit/$$(@F)) $(BUILD)/obj/tests/unit/main.o $(ARCHIVE)
	$(call link,-lgmock -lgtest $(ALL_LIBRARIES))

$(TEST_TOOLS): $(BUILD)/obj/tests/tools/$$(@F).o $(ARCHIVE)
	$(call link,$(ALL_LIBRARIES))

$(FAULTS): tests/tools/faults/preload.cc
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(CXX) $(LANGUAGE) -O1 -fPIC -fno-exceptions -shared -Wl,--as-needed $< -o $@

$(BUILD)/tests/fuzz: $(FUZZ_TARGETS)
$(BUILD)/fuzzer: $(FUZZ_TARGETS) $(BUILD)/obj/tests/fuzz/entry.o $(ARCHIVE)
	$(call link,$(ALL_LIBRARIES))

kernel: $(KERNEL_FOLDER)

$(BUILD)/obj/kernel-choice: FORCE
	$(call remember,$(KERNEL))

IMPORT_KERNEL := $(BUILD)/libexec/aenv/aenv-kernel-import
$(KERNEL_FOLDER): $(BUILD)/obj/kernel-choice $(call objects_of,libaenv-core/image/kernel) | $(IMPORT_KERNEL)
	@rm -rf $@
ifneq ($(KERNEL),none)
	@scripts/bundle-kernel $(IMPORT_KERNEL) $@ '$(KERNEL)'
endif

# Set-up may install the compiler or ccache, so these build in a second make, which starts after it.
demo:
	@scripts/setup run
	@$(MAKE) all
	@scripts/demo

test:
	@scripts/setup run test
	@tests/images/make-real-image >/dev/null || { echo 'The tests that need the real image cannot run.' >&2; [ -z "$$CI" ]; }
	@tests/images/make-system-image >/dev/null || { echo 'The tests of systemd, Docker and podman cannot run.' >&2; [ -z "$$CI" ]; }
	@tests/images/make-postgres-image >/dev/null || { echo 'The tests that need PostgreSQL cannot run.' >&2; [ -z "$$CI" ]; }
	@tests/images/make-interpreter-image >/dev/null || { echo 'The tests of the code interpreter cannot run.' >&2; [ -z "$$CI" ]; }
	@tests/lib/e2b-sdk --install >/dev/null || { echo 'The tests of aenv-api cannot run.' >&2; [ -z "$$CI" ]; }
	@for major in 7 10 11; do tests/lib/fetch-qemu $$major >/dev/null || { echo "The tests on QEMU $$major cannot run." >&2; [ -z "$$CI" ]; } || exit; done
	@tests/lib/seaweedfs --install >/dev/null || echo 'The tests of S3 will be skipped.' >&2
	@tests/images/make-container-runtime >/dev/null || { echo 'The test of the container image cannot run.' >&2; [ -z "$$CI" ]; }
	@tests/lib/orchestrators --install >/dev/null || echo 'The tests of Nomad, Kubernetes and Compose will be skipped.' >&2
	@$(MAKE) all test-programs
	@scripts/test $(TESTS)

bench:
	@scripts/setup run bench
	@tests/lib/e2b-sdk --install >/dev/null || true
	@$(MAKE) all $(TEST_TOOLS)
	@scripts/bench/run $(BENCH)

STRESS ?= races power-cut soak cluster faults
stress:
	@scripts/setup run test sanitize
	@$(MAKE) all test-programs $(if $(filter races,$(STRESS)),tsan)
	@scripts/stress/run $(STRESS)

# What runs in guests and in QEMU cannot have a sanitizer, and comes from the ordinary build.
tsan: all
	@$(MAKE) BUILD=$(BUILD)/tsan CXX=clang++-22 CXXFLAGS='-O1 -g1 -w -fsanitize=thread' LDFLAGS=-fsanitize=thread \
	  GUEST= PRELOAD= FAULTS= LAUNCHER= CCACHE= programs test-programs
	@cd $(BUILD) && cp -a --parents $(patsubst $(BUILD)/%,%,$(GUEST) $(PRELOAD) $(KERNEL_FOLDER)) tsan

# The part of the library that the parsers need.
FUZZED := base storage/cache storage/layer storage/store storage/block net guest/protocol guest/archive guest/init \
  image/repo image/lazy image/ext4 image/oci image/inspect build http server/envd
SANITIZERS := address,undefined
fuzz:
	@scripts/setup run sanitize
	@$(MAKE) BUILD=$(BUILD)/fuzz CXX=clang++-22 CCACHE= UNIT_BYTES=1 CORE='$(FUZZED:%=libaenv-core/%)' LDFLAGS=-fsanitize=fuzzer,$(SANITIZERS) \
	  CXXFLAGS='-O1 -g1 -w -fsanitize=fuzzer-no-link,$(SANITIZERS) -fno-sanitize=vptr -fno-sanitize-recover=all' $(BUILD)/fuzz/fuzzer
	@scripts/fuzz $(BUILD)/fuzz/fuzzer $(FUZZ)

dist:
	@scripts/setup run package
	@$(MAKE) all $(LAUNCHER)
	@scripts/make-dist

# CI's second compiler, with its newer libraries. Without optimisation this takes less than half as long.
second-compiler:
	@CXX=clang++ CXXFLAGS='-O0 -U_FORTIFY_SOURCE' WERROR=1 scripts/clean-root --debian 13 compile

hosts:
	@scripts/setup run test package
	@$(MAKE) all $(LAUNCHER)
	@scripts/hosts/run $(HOSTS)

deb:
	@scripts/setup run package
	@$(MAKE) all
	@scripts/make-deb

lint:
	@scripts/setup run lint
	@JOBS=$(JOBS) scripts/lint

# The lint parses sources with the compiler's flags, and in the same units.
print-language-flags: FORCE
	@echo $(LANGUAGE)

print-units: FORCE
	@printf '%s\n' $(UNITS)

install: all
	@scripts/install '$(DESTDIR)$(PREFIX)'

uninstall:
	@scripts/install --remove '$(DESTDIR)$(PREFIX)'

clean:
	rm -rf $(BUILD)
