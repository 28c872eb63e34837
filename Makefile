# make [deps] [all | test | run | compare | lint | abi-check | install | dist | deb | rpm | clean]
# The README explains them.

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
	@sh .ci/install-deps $(if $(filter compare lint format abi-% deb rpm,$(LATER)),ci,$(LEVEL))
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

# Builds for testing check the library's invariants with FCX_ASSERT.
ASSERTIONS ?= $(SANITIZE)

OUR_CPPFLAGS := -D_GNU_SOURCE $(if $(ASSERTIONS),-DFCX_ASSERTIONS) -Iinclude -Ilib $(FABRIC_CFLAGS)
OUR_CFLAGS := -std=c11 -Wall -Wextra -Wshadow $(if $(WERROR),-Werror) -fPIC -fvisibility=hidden \
    -pthread $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
# gcc clears small structs with `rep stos`, whose start-up costs more than a whole hot path.
SHORT_CLEARS := -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign
# Aligned code takes about 5 % off a lone message's latency between cores that share a cache.
ALIGNED_CODE := -falign-functions=32 -falign-jumps=32
GCC_X86_FLAGS := $(shell $(CC) $(SHORT_CLEARS) -E -xc /dev/null >/dev/null 2>&1 && \
    echo $(SHORT_CLEARS) $(ALIGNED_CODE))
# Without the PLT, a lone message's round trip between cores that share a cache is 5 to 8 % shorter.
$(BUILD)/obj/lib/%.o $(BUILD)/obj/providers/%.o: OUR_CFLAGS += $(GCC_X86_FLAGS) -fno-plt
LINK = $(CC) $(OUR_CFLAGS) $(CFLAGS) $(LDFLAGS) -Wl,--as-needed
SYSTEM_LIBS := $(FABRIC_LIBS) -ldl
# The flag that makes a binary look for libraries in its own folder, followed by the path $(1).
search_beside = -Wl,-rpath,'$$ORIGIN$(1)'
USE_FABCTX = -L$(BUILD)/lib -lfabctx $(call search_beside,/../lib)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
SHARED := $(BUILD)/lib/libfabctx.so
STATIC := $(BUILD)/lib/libfabctx.a
MODULE_DIR := $(BUILD)/lib/fabctx

# Each part adds to these: what goes to lib/fabctx, the shell commands, and the compiled ones.
MODULES :=
SCRIPTS :=
PROGRAMS :=

.DEFAULT_GOAL := all
.PHONY: all tests test soak fuzz test-gpu run lint format install dist deb rpm abi-check abi-baseline clean
.SECONDARY:
.SECONDEXPANSION:
.DELETE_ON_ERROR:

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(OUR_CPPFLAGS) $(CPPFLAGS) $(OUR_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

include providers/rules.mk

# ---- The library

LIB_OBJECTS := $(call objects,lib/*/*.c $(BUILT_IN))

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

# ---- The benchmark, and its baselines that need a library of their own

PROGRAMS += fabctx-bench
MODULES += $(if $(HAS_UCX),bench-ucp.so) $(if $(HAS_PSM2),bench-libpsm2.so)
BENCH_OBJECTS := $(filter-out $(addprefix $(BUILD)/obj/bench/,modules/% compare/%), \
    $(call objects,bench/*.c bench/*/*.c)) $(call objects,lib/core/quote.c lib/core/size.c)

# $(1) is the program to make, and $(2) the flag for its run-time search path.
link_bench = $(LINK) -rdynamic -o $(1) $(BENCH_OBJECTS) -L$(BUILD)/lib -lfabctx $(2) $(SYSTEM_LIBS) -lm

$(BUILD)/obj/bench/%.o: OUR_CPPFLAGS += -Ibench $(UCX_CFLAGS)

$(BUILD)/bin/fabctx-bench: $(BENCH_OBJECTS) $(SHARED)
	@mkdir -p $(@D)
	$(call link_bench,$@,$(call search_beside,/../lib))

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

include tests/rules.mk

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

all: $(SHARED) $(STATIC) $(PMIX_SHARED) $(MTL) $(MODULES:%=$(MODULE_DIR)/%) \
    $(addprefix $(BUILD)/bin/,$(SCRIPTS) $(PROGRAMS))

relative = $(shell realpath -m -s --relative-to='$(1)' '$(2)')
BIN_TO_LIB = $(call relative,$(BINDIR),$(LIBDIR))

# Installed binaries and users' programs get a run-time search path, unless LIBDIR is one of the
# folders that the dynamic linker always searches.
RPATH ?= $(shell realpath -m -s '$(LIBDIR)' | grep -qxE '(/usr)?/lib(64|/[^/]*-linux-[^/]*)?' || echo 1)
# Unlike -Wl, this spelling also works with nvcc.
PC_RPATH := -Xlinker -rpath=$${libdir}

# Installs the templates $(1) into the folder $(2) of LIBDIR.
install_filled = install -d '$(DESTDIR)$(LIBDIR)/$(2)' && for file in $(1); do \
    sed -e 's|@VERSION@|$(VERSION)|' -e 's|@MAJOR@|$(MAJOR)|' \
    -e 's|@RPATH@|$(if $(RPATH),ON,OFF)|' -e 's|@RPATH_FLAGS@|$(if $(RPATH),$(PC_RPATH))|' \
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
	$(call link_bench,'$(DESTDIR)$(BINDIR)/fabctx-bench',$(if $(RPATH),$(call search_beside,/$(BIN_TO_LIB))))
	chmod 755 '$(DESTDIR)$(BINDIR)/fabctx-bench'
	$(call install_filled,lib/*.pc.in,pkgconfig)
	$(call install_filled,lib/*.cmake.in,cmake/fabctx)
ifneq ($(PMIX_SHARED),)
	$(call link_pmix,'$(DESTDIR)$(LIBDIR)/libfabctx-pmix.so.$(VERSION)',$(if $(RPATH),$(call search_beside,)))
	chmod 644 '$(DESTDIR)$(LIBDIR)/libfabctx-pmix.so.$(VERSION)'
	cp -Pf $(PMIX_SHARED) $(PMIX_SHARED).$(MAJOR) '$(DESTDIR)$(LIBDIR)'
	$(call install_filled,providers/pmix/*.pc.in,pkgconfig)
endif
ifneq ($(MTL),)
	install -d '$(DESTDIR)$(LIBDIR)/fabctx/openmpi'
	$(call link_mtl,'$(DESTDIR)$(LIBDIR)/fabctx/openmpi/$(notdir $(MTL))',$(if $(RPATH),$(call search_beside,/../..)))
	chmod 644 '$(DESTDIR)$(LIBDIR)/fabctx/openmpi/$(notdir $(MTL))'
endif

# The last commit's time, which every file of an unpacked tarball carries.
SOURCE_DATE_EPOCH ?= $(shell if [ -e .git ]; then git log -1 --format=%ct; else date -r LICENSE +%s; fi)

dist:
	@SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) .ci/dist $(BUILD)/fabctx-$(VERSION).tar.gz

deb: all
	+@SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) BUILD=$(BUILD) .ci/deb $(VERSION)

rpm: dist
	@SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) BUILD=$(BUILD) .ci/rpm $(VERSION) \
	    $(if $(HAS_OMPI),,--without openmpi) $(RPMBUILD_FLAGS)

abi-check: $(SHARED) $(PMIX_SHARED)
	+@BUILD=$(BUILD) .ci/abi check

abi-baseline:
	+@BUILD=$(BUILD) .ci/abi renew

clean:
	rm -rf $(BUILD)

endif
