# How sources become objects. The Makefile includes this.
#
# Most of what a small source costs is parsing headers and instantiating the same templates as its neighbours. So
# the sources of a folder are compiled several at a time, as one translation unit, on top of precompiled system
# headers. UNIT_BYTES=1 compiles each source by itself.

UNIT_BYTES ?= 128000
SOURCES := $(wildcard libaenv-core/*/*.cc libaenv-core/*/*/*.cc cmd/*/*.cc tests/unit/*.cc tests/unit/*/*.cc tests/fuzz/*.cc)
SOURCES := $(filter-out $(if $(WITHOUT_UBLK),libaenv-core/storage/block/ublk%) tests/fuzz/entry.cc,$(SOURCES))
UNITS := $(shell scripts/list-units $(UNIT_BYTES) $(SOURCES))
UNITS += $(foreach file,tests/fuzz/entry.cc $(wildcard tests/tools/*.cc),$(file:.cc=.o)=$(file))

comma := ,
object_of = $(BUILD)/obj/$(firstword $(subst =, ,$(1)))
OBJECTS := $(foreach unit,$(UNITS),$(call object_of,$(unit)))
$(foreach unit,$(UNITS),$(eval sources.$(call object_of,$(unit)) := $(subst $(comma), ,$(lastword $(subst =, ,$(unit))))))
# The objects of these folders, without those of their subfolders.
objects_of = $(foreach object,$(OBJECTS),$(if $(filter $(dir $(object)),$(patsubst %,$(BUILD)/obj/%/,$(1:/=))),$(object)))

# An object has one of these flavours. Code that loops over a guest's bytes is optimised fully. The rest waits for
# libraries, disks, guests and networks, so -O1 makes it no slower, and compiles in two thirds of the time.
DATA_PLANE := base/% storage/cache/% storage/layer/% storage/block/% guest/% image/ext4/% vmm/qemu/% vmm/driver/%
flags.data := -O2
flags.control := -O1
# Even precompiled, the JSON library costs each unit most of a second, so only the units that use it get it.
flags.json := -O1 -DAENV_PRECOMPILE_JSON
JSON_SOURCES := $(shell grep -l '"base/json.h"' $(SOURCES))
flags.test := -U_FORTIFY_SOURCE -O0 -w -Itests -DAENV_PRECOMPILE_JSON -DAENV_PRECOMPILE_GMOCK
# This is loaded into QEMU, so it brings nothing along but the C library.
flags.preload := -O2 -fPIC -fno-exceptions -fno-rtti -U_GLIBCXX_ASSERTIONS
flavour_of = $(or $(if $(filter $(BUILD)/obj/tests/%,$(1)),test),$(if $(findstring /aenv-qemu-preload/,$(1)),preload),$\
  $(if $(filter $(DATA_PLANE:%=$(BUILD)/obj/libaenv-core/%) $(BUILD)/obj/cmd/aenv-guest/% $(BUILD)/obj/cmd/aenv-launcher/%,$(1)),data),$\
  $(if $(filter $(sources.$(1)),$(JSON_SOURCES)),json),control)
compile_as = $(CCACHE) $(CXX) $(LANGUAGE) $(HARDENING) $(GCC_ONLY) $(WARNINGS) -ffunction-sections -fdata-sections \
  $(flags.$(1)) $(CPPFLAGS) $(CXXFLAGS)

# Both compilers look for HEADER.gch beside a header that -include names.
header_for = $(if $(filter-out preload,$(1)),$(BUILD)/obj/precompiled/$(1).h)
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime

$(BUILD)/obj/precompiled/%.h: scripts/precompiled.h
	@install -D -m 644 $< $@

$(BUILD)/obj/precompiled/%.h.gch: $(BUILD)/obj/precompiled/%.h $(BUILD)/obj/options
	@echo "PCH $*"
	@$(call compile_as,$*) $(CLANG_ONLY) -x c++-header -c $< -o $@

$(OBJECTS): $$(sources.$$@) $$(addsuffix .gch,$$(call header_for,$$(call flavour_of,$$@))) $(BUILD)/obj/options
	@mkdir -p $(@D)
	@echo "CXX $(dir $<)$(subst $() ,$(comma),$(basename $(notdir $(sources.$@))))"
	@$(call compile_as,$(call flavour_of,$@)) -MMD -MP $(addprefix -include ,$(call header_for,$(call flavour_of,$@)) \
	  $(filter-out $(lastword $(sources.$@)),$(sources.$@))) -c $(lastword $(sources.$@)) -o $@

-include $(wildcard $(OBJECTS:.o=.d))
