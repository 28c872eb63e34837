# make [deps] [all | test | run | compare | lint | abi-check | install | dist | deb | clean]; see the README.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

ifneq ($(filter deps,$(MAKECMDGOALS)),)
# Libraries are looked for while this file is read, so the other goals need a second reading.
LATER := $(filter-out deps,$(MAKECMDGOALS))
.PHONY: deps $(LATER)
LEVEL := $(if $(filter-out all run install man dist clean,$(or $(LATER),test)),test,build)
deps:
	@sh .ci/install-deps $(if $(filter compare lint format abi-% deb,$(LATER)),ci,$(LEVEL))
	$(if $(LATER),@$(MAKE) --no-print-directory $(LATER))
$(LATER): deps
	@:
else

version_part = $(shell sed -n 's/^.define FABCTX_VERSION_$(1) //p' include/fabctx/base.h)
MAJOR := $(call version_part,MAJOR)
VERSION := $(MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)

# Others' headers count as system headers, so that -Werror judges only our code.
package_cflags = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(1) 2>/dev/null))
package_libs = $(shell $(PKG_CONFIG) --libs $(1) 2>/dev/null)
# $(1) is a header, $(2) and $(3) the flags to compile and link. A cross compiler may see the host's
# headers, so the library must link too.
has_library = $(shell $(CC) $(CPPFLAGS) $(2) -include $(1) -E -xc /dev/null >/dev/null 2>&1 && \
    $(CC) $(LDFLAGS) -shared -o /dev/null $(3) >/dev/null 2>&1 && echo 1)

FABRIC_CFLAGS ?= $(call package_cflags,libfabric)
FABRIC_LIBS ?= $(or $(call package_libs,libfabric),-lfabric)

OUR_CPPFLAGS := -D_GNU_SOURCE -Iinclude -Ilib $(FABRIC_CFLAGS)
OUR_CFLAGS := -std=c11 -Wall -Wextra -Wshadow $(if $(WERROR),-Werror) -fPIC -fvisibility=hidden \
    -pthread $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
# gcc clears small structs with `rep stos`, whose start-up costs more than a whole hot path.
SHORT_CLEARS := -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign
SHORT_CLEARS := $(shell $(CC) $(SHORT_CLEARS) -E -xc /dev/null >/dev/null 2>&1 && echo $(SHORT_CLEARS))
$(BUILD)/obj/lib/%.o $(BUILD)/obj/providers/%.o: OUR_CFLAGS += $(SHORT_CLEARS)
LINK = $(CC) $(OUR_CFLAGS) $(CFLAGS) $(LDFLAGS) -Wl,--as-needed
SYSTEM_LIBS := $(FABRIC_LIBS) -ldl
USE_FABCTX = -L$(BUILD)/lib -lfabctx -Wl,-rpath,'$$ORIGIN/../lib'

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
SHARED := $(BUILD)/lib/libfabctx.so
STATIC := $(BUILD)/lib/libfabctx.a
MODULE_DIR := $(BUILD)/lib/fabctx

# Each part adds to these: what goes to lib/fabctx, the shell commands, and the compiled ones.
MODULES :=
SCRIPTS :=
PROGRAMS :=

.DEFAULT_GOAL := all
.PHONY: all tests test soak fuzz test-gpu run lint format install dist deb abi-check abi-baseline clean
.SECONDARY:
.SECONDEXPANSION:
.DELETE_ON_ERROR:

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(OUR_CPPFLAGS) $(CPPFLAGS) $(OUR_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

# ---- The library

LIB_OBJECTS := $(call objects,lib/*.c lib/*/*.c providers/ofi/*.c providers/cuda/*.c)

$(SHARED): $(LIB_OBJECTS) lib/fabctx.map
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F).$(MAJOR) -Wl,--version-script=lib/fabctx.map \
	    -Wl,-Bsymbolic-functions -o $@.$(VERSION) $(LIB_OBJECTS) $(SYSTEM_LIBS)
	ln -sf $(@F).$(VERSION) $@.$(MAJOR)
	ln -sf $(@F).$(MAJOR) $@

# Appended, not replaced: objects of different folders may share a name.
$(STATIC): $(LIB_OBJECTS)
	@mkdir -p $(@D)
	rm -f $@
	$(AR) qcs $@ $^

# ---- Commands that run a program with a library preloaded

# $(1) is the template, and $(2) leads from the command's folder to the modules.
fill_script = sed -e '/^@PRELOAD@$$/{r providers/preload.sh' -e 'd}' $(1) | \
    sed -e 's|@MODULE_DIR@|$(2)|' -e 's|@VERSION@|$(VERSION)|'

$(BUILD)/bin/%: $$(wildcard providers/*/%.in) providers/preload.sh
	@mkdir -p $(@D)
	$(call fill_script,$<,../lib/fabctx) >$@
	chmod +x $@

SCRIPTS += fabctx-psm2-shm
MODULES += libfabctx-psm2-shm.so psm2-shm

# Preloaded libraries also enter programs that have no sanitizer run-time.
$(MODULE_DIR)/libfabctx-psm2-shm.so: providers/psm2/shm_discovery.c
	@mkdir -p $(@D)
	$(filter-out -fsanitize=%,$(LINK)) $(OUR_CPPFLAGS) -shared -o $@ $< -ldl

$(MODULE_DIR)/psm2-shm: $(shell find providers/psm2/sysfs -type f)
	@mkdir -p $(@D)
	rm -rf $@
	cp -R providers/psm2/sysfs $@

SCRIPTS += fabctx-strict
MODULES += libfabctx-strict.so strict-supervisor

$(BUILD)/obj/providers/strict/%.o $(MODULE_DIR)/libfabctx-strict.so $(MODULE_DIR)/strict-supervisor: \
    OUR_CFLAGS := $(filter-out -fsanitize=%,$(OUR_CFLAGS))
# Its dlsym must end in a jump.
$(BUILD)/obj/providers/strict/interpose.o: override CFLAGS := \
    $(filter-out -fsanitize=% --coverage,$(CFLAGS)) -O2 -foptimize-sibling-calls

$(MODULE_DIR)/libfabctx-strict.so: $(call objects,providers/strict/*.c) providers/strict/exports.map
	@mkdir -p $(@D)
	$(LINK) -shared -static-libgcc -Wl,-z,defs -Wl,--version-script=$(filter %.map,$^) -o $@ \
	    $(filter %.o,$^) -ldl

$(MODULE_DIR)/strict-supervisor: $(call objects,providers/strict/command/*.c providers/strict/site.c)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -ldl

# ---- The plug-ins, each if its library is there

UCX_CFLAGS ?= $(call package_cflags,ucx)
UCX_LIBS ?= $(or $(call package_libs,ucx),-lucp) -luct -lucs
PSM2_LIBS ?= -lpsm2
HAS_UCX := $(call has_library,ucp/api/ucp.h,$(UCX_CFLAGS),$(UCX_LIBS))
HAS_PSM2 := $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),$(call has_library,psm2.h,,$(PSM2_LIBS)))
MODULES += $(if $(HAS_UCX),libfabctx-ucx.so) $(if $(HAS_PSM2),libfabctx-psm2-native.so)

# The headers of newer UCX use a keyword that C11 lacks.
$(BUILD)/obj/providers/ucx/%.o $(BUILD)/tidy/providers/ucx/%.ok: OUR_CPPFLAGS += $(UCX_CFLAGS) -Dasm=__asm__
$(BUILD)/obj/providers/ucx/%.o $(BUILD)/obj/providers/psm2/%.o: OUR_CFLAGS += -fno-plt

$(MODULE_DIR)/libfabctx-ucx.so: $(call objects,providers/ucx/*.c)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ $(UCX_LIBS)

$(MODULE_DIR)/libfabctx-psm2-native.so: $(call objects,providers/psm2/native/*.c)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ $(PSM2_LIBS)

# ---- libfabctx-pmix, if PMIx is there

PMIX_CFLAGS ?= $(call package_cflags,pmix)
PMIX_LIBS ?= $(or $(call package_libs,pmix),-lpmix)
HAS_PMIX := $(call has_library,pmix.h,$(PMIX_CFLAGS),$(PMIX_LIBS))
PMIX_SHARED := $(if $(HAS_PMIX),$(BUILD)/lib/libfabctx-pmix.so)

$(BUILD)/obj/providers/pmix/%.o: OUR_CPPFLAGS += $(PMIX_CFLAGS)

$(BUILD)/lib/libfabctx-pmix.so: $(call objects,providers/pmix/*.c) providers/pmix/fabctx-pmix.map \
    $(SHARED)
	$(LINK) -shared -Wl,-soname,$(@F).$(MAJOR) -Wl,--version-script=$(filter %.map,$^) \
	    -o $@.$(VERSION) $(filter %.o,$^) -L$(@D) -lfabctx -Wl,-rpath,'$$ORIGIN' $(PMIX_LIBS)
	ln -sf $(@F).$(VERSION) $@.$(MAJOR)
	ln -sf $(@F).$(MAJOR) $@

# ---- The benchmark, and its baselines that need a library of their own

PROGRAMS += fabctx-bench
MODULES += $(if $(HAS_UCX),bench-ucp.so) $(if $(HAS_PSM2),bench-libpsm2.so)
BENCH_OBJECTS := $(filter-out $(addprefix $(BUILD)/obj/bench/,modules/% compare/%), \
    $(call objects,bench/*.c bench/*/*.c)) $(BUILD)/obj/lib/core/size.o

# $(1) is the program to make, and $(2) leads from its folder to the library.
link_bench = $(LINK) -rdynamic -o $(1) $(BENCH_OBJECTS) -L$(BUILD)/lib -lfabctx \
    -Wl,-rpath,'$$ORIGIN/$(2)' $(SYSTEM_LIBS) -lm

$(BUILD)/obj/bench/%.o: OUR_CPPFLAGS += -Ibench $(UCX_CFLAGS)

$(BUILD)/bin/fabctx-bench: $(BENCH_OBJECTS) $(SHARED)
	@mkdir -p $(@D)
	$(call link_bench,$@,../lib)

$(MODULE_DIR)/bench-ucp.so: BASELINE_LIBS = $(UCX_LIBS)
$(MODULE_DIR)/bench-libpsm2.so: BASELINE_LIBS = $(PSM2_LIBS)
$(MODULE_DIR)/bench-%.so: $(BUILD)/obj/bench/modules/%.o
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $< $(BASELINE_LIBS)

RUN_PROVIDERS ?= $(if $(filter x86_64,$(shell uname -m)),psm2$(COMMA))shm,tcp
COMMA := ,

run: all
	$(BUILD)/bin/fabctx-bench latency rate bandwidth --verify --provider $(RUN_PROVIDERS)

include bench/compare/compare.mk

# ---- Tests: each folder of tests/ is a Criterion binary, and each file of programs/ a program

SUITES := $(filter-out cxx support gpu device_sim programs fuzz,$(notdir $(patsubst %/,%,$(wildcard tests/*/))))
TEST_PROGRAMS := $(patsubst tests/programs/%.c,%,$(wildcard tests/programs/*.c))
CRITERION_LIBS ?= $(or $(call package_libs,criterion),-lcriterion)

$(BUILD)/obj/tests/%.o: OUR_CPPFLAGS += -Itests $(call package_cflags,criterion)

# Any test may use tests/gpu, which needs the simulated driver unless it is to run on a card.
GPU_SUPPORT := $(BUILD)/tests/libgpu.a
DEVICE_SIM := $(BUILD)/tests/device_sim/libcuda.so.1
CUDA_CFLAGS ?= -isystem $(or $(CUDA_HOME),/usr/local/cuda)/include

$(GPU_SUPPORT): $(call objects,tests/gpu/*.c) | $(DEVICE_SIM) $(BUILD)/tests/cuda-abi.ok
	$(AR) rcs $@ $^

$(DEVICE_SIM): $(call objects,tests/device_sim/*.c)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F) -o $@ $^

# We declare the driver's interface ourselves. A cuda.h, if recent enough, must agree.
$(BUILD)/tests/cuda-abi.ok: tests/gpu/test_api.h providers/cuda/driver_api.h
	@mkdir -p $(@D)
	if echo '_Static_assert(CUDA_VERSION >= 12010, "");' | \
	    $(CC) $(CUDA_CFLAGS) -include cuda.h -fsyntax-only -xc - 2>/dev/null; then \
	    $(CC) $(CUDA_CFLAGS) -include cuda.h -fsyntax-only -xc $<; fi
	@touch $@

$(TEST_PROGRAMS:%=$(BUILD)/tests/%): $(BUILD)/tests/%: $(BUILD)/obj/tests/programs/%.o $(SHARED) \
    $(GPU_SUPPORT)
	@mkdir -p $(@D)
	$(LINK) -o $@ $< $(GPU_SUPPORT) $(USE_FABCTX) $(SYSTEM_LIBS)

# Open MPI is one of the programs on which fabctx-strict must raise no false alarm.
OMPI_CFLAGS := $(call package_cflags,ompi-c)
$(BUILD)/obj/tests/strict/mpi/%.o: OUR_CPPFLAGS += $(OMPI_CFLAGS)
$(BUILD)/tests/strict: | $(if $(OMPI_CFLAGS),$(BUILD)/tests/strict_mpi)
$(BUILD)/tests/strict_mpi: $(BUILD)/obj/tests/strict/mpi/exchange.o
	@mkdir -p $(@D)
	$(LINK) -o $@ $< $(call package_libs,ompi-c)
$(BUILD)/obj/tests/strict/mpi/%.o $(BUILD)/tests/strict_mpi: \
    OUR_CFLAGS := $(filter-out -fsanitize=%,$(OUR_CFLAGS))
$(BUILD)/tidy/tests/strict/mpi/%.ok: OUR_CPPFLAGS += $(OMPI_CFLAGS)

$(BUILD)/tests/pmix_ring: $(BUILD)/lib/libfabctx-pmix.so
$(BUILD)/tests/pmix_ring: private USE_FABCTX += -lfabctx-pmix

# The unit tests reach inside, so they link the static library.
$(BUILD)/tests/unit $(BUILD)/tests/device: USE_FABCTX = $(STATIC)
$(SUITES:%=$(BUILD)/tests/%): $(BUILD)/tests/%: \
    $$(call objects,tests/$$*/*.c tests/support/*.c) $(SHARED) $(STATIC) $(GPU_SUPPORT)
	@mkdir -p $(@D)
	$(LINK) -o $@ $(filter %.o,$^) $(GPU_SUPPORT) $(USE_FABCTX) $(SYSTEM_LIBS) $(CRITERION_LIBS)

tests: all $(SUITES:%=$(BUILD)/tests/%) $(TEST_PROGRAMS:%=$(BUILD)/tests/%)

include tests/cxx/rules.mk
include tests/support/scripted/rules.mk

# The examples are built as the library was.
$(BUILD)/obj/tests/examples/%.o $(BUILD)/tidy/tests/examples/%.ok: OUR_CPPFLAGS += \
    -DTEST_CC='"$(CC)"' -DTEST_CXX='"$(CC_CXX)"' \
    -DTEST_FLAGS='"$(filter -fsanitize=% -fno-sanitize% --coverage,$(OUR_CFLAGS) $(CFLAGS))"'

test: tests
	@BUILD=$(BUILD) tests/run $(TESTS)

soak: tests
	@BUILD=$(BUILD) FABCTX_TEST_SOAK=1 JOBS=1 SUITE_SECONDS=3700 tests/run $(or $(TESTS),conformance) \
	    -- --filter 'soak/*'

# The library is built anew for the fuzzers, by clang and with coverage.
FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz/%,$(wildcard tests/fuzz/*.c))
FUZZ_RUNS ?= 50000

$(BUILD)/fuzz/lib/libfabctx.a: $(wildcard lib/*.h lib/*/*.[ch] providers/*/*.[ch])
	$(MAKE) BUILD=$(BUILD)/fuzz CC=clang CFLAGS='-O1 -g' SANITIZE=fuzzer-no-link,address,undefined $@

$(FUZZERS): $(BUILD)/fuzz/%: tests/fuzz/%.c $(BUILD)/fuzz/lib/libfabctx.a
	clang $(OUR_CPPFLAGS) -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	    -o $@ $^ $(SYSTEM_LIBS)

fuzz: $(FUZZERS)
	@for fuzzer in $^; do \
	    IPATH_NO_BACKTRACE=1 $$fuzzer -seed=1 -runs=$(FUZZ_RUNS) -max_len=1200 -len_control=10 \
	        -timeout=20 -artifact_prefix=$$fuzzer- 2>$$fuzzer.log || { cat $$fuzzer.log; exit 1; }; \
	    echo "$$fuzzer: $$(grep DONE $$fuzzer.log)"; done

test-gpu: tests
	@BUILD=$(BUILD) FABCTX_TEST_GPU=1 tests/run $(TESTS)

# ---- Style

SOURCES = $(shell find include lib providers bench tests docs -name '*.[ch]' -o -name '*.[ch]pp' \
    -o -name '*.cu' -o -name '*.cuh' 2>/dev/null)
LINT_CPPFLAGS = $(OUR_CPPFLAGS) -Itests -Ibench $(PMIX_CFLAGS)

$(BUILD)/tidy/%.ok: %.c .clang-tidy $(filter %.h,$(SOURCES))
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- -std=c11 $(LINT_CPPFLAGS) 2>$@.log || { cat $@.log; false; }
	@touch $@

$(BUILD)/tidy/%.ok: %.cpp .clang-tidy $(filter %.h %.hpp,$(SOURCES))
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- -std=c++20 $(LINT_CPPFLAGS) 2>$@.log || { cat $@.log; false; }
	@touch $@

lint: $$(patsubst %,$(BUILD)/tidy/%.ok,$$(basename $$(filter %.c %.cpp,$$(SOURCES))))
	@clang-format --dry-run --Werror $(SOURCES)

format:
	clang-format -i $(SOURCES)

include docs/generator/rules.mk

# ---- The whole

all: $(SHARED) $(STATIC) $(PMIX_SHARED) $(MODULES:%=$(MODULE_DIR)/%) \
    $(addprefix $(BUILD)/bin/,$(SCRIPTS) $(PROGRAMS))

relative = $(shell realpath -m -s --relative-to='$(1)' '$(2)')
BIN_TO_LIB = $(call relative,$(BINDIR),$(LIBDIR))

# Installs the templates $(1) into the folder $(2) of LIBDIR.
install_filled = install -d '$(DESTDIR)$(LIBDIR)/$(2)' && for file in $(1); do \
    sed -e 's|@VERSION@|$(VERSION)|' -e 's|@MAJOR@|$(MAJOR)|' \
    -e 's|@LIB_TO_PREFIX@|$(call relative,$(LIBDIR),$(PREFIX))|' \
    -e 's|@LIB_TO_BIN@|$(call relative,$(LIBDIR),$(BINDIR))|' \
    -e 's|@LIB_TO_INCLUDE@|$(call relative,$(LIBDIR),$(INCLUDEDIR))|' $$file \
    >'$(DESTDIR)$(LIBDIR)/$(2)'/$$(basename $$file .in) || exit; done

install: all
	install -d '$(DESTDIR)$(BINDIR)' '$(DESTDIR)$(LIBDIR)/fabctx' '$(DESTDIR)$(INCLUDEDIR)'
	cp -R include/. '$(DESTDIR)$(INCLUDEDIR)'
	install -m 644 $(STATIC) $(SHARED).$(VERSION) '$(DESTDIR)$(LIBDIR)'
	$(CC) $(OUR_CPPFLAGS) $(CPPFLAGS) $(OUR_CFLAGS) $(CFLAGS) -c lib/open/libdir.c \
	    -DFCX_LIBDIR="\"$$(realpath -m -s '$(LIBDIR)' | sed 's/["\\]/\\&/g')\"" \
	    -o '$(DESTDIR)$(LIBDIR)/libdir.o'
	$(AR) rs '$(DESTDIR)$(LIBDIR)/$(notdir $(STATIC))' '$(DESTDIR)$(LIBDIR)/libdir.o'
	rm '$(DESTDIR)$(LIBDIR)/libdir.o'
	cp -Pf $(SHARED) $(SHARED).$(MAJOR) '$(DESTDIR)$(LIBDIR)'
	cp -R --remove-destination $(MODULES:%=$(MODULE_DIR)/%) '$(DESTDIR)$(LIBDIR)/fabctx'
	for name in $(SCRIPTS); do \
	    $(call fill_script,providers/*/$$name.in,$(BIN_TO_LIB)/fabctx) >'$(DESTDIR)$(BINDIR)'/$$name && \
	    chmod 755 '$(DESTDIR)$(BINDIR)'/$$name || exit; done
	$(call link_bench,'$(DESTDIR)$(BINDIR)/fabctx-bench',$(BIN_TO_LIB))
	chmod 755 '$(DESTDIR)$(BINDIR)/fabctx-bench'
	$(call install_filled,lib/*.pc.in,pkgconfig)
	$(call install_filled,lib/*.cmake.in,cmake/fabctx)
ifneq ($(PMIX_SHARED),)
	install -m 644 $(PMIX_SHARED).$(VERSION) '$(DESTDIR)$(LIBDIR)'
	cp -Pf $(PMIX_SHARED) $(PMIX_SHARED).$(MAJOR) '$(DESTDIR)$(LIBDIR)'
	$(call install_filled,providers/pmix/*.pc.in,pkgconfig)
endif

# The last commit's time, which every file of an unpacked tarball carries.
SOURCE_DATE_EPOCH ?= $(shell if [ -e .git ]; then git log -1 --format=%ct; else date -r LICENSE +%s; fi)

dist:
	@SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) .ci/dist $(BUILD)/fabctx-$(VERSION).tar.gz

deb: all
	+@SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) BUILD=$(BUILD) .ci/deb $(VERSION)

abi-check:
	+@BUILD=$(BUILD) .ci/abi check

abi-baseline:
	+@BUILD=$(BUILD) .ci/abi renew

clean:
	rm -rf $(BUILD)

endif
