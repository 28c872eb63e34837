# ---- The back ends that are linked into libfabctx

BUILT_IN := $(addprefix providers/,backends.c common/*.c cuda/*.c ofi/*.c psm/*.c ucx/signals.c)
OUR_CPPFLAGS += -Iproviders

# ---- Commands that run a program with a library preloaded

# $(1) is the template, and $(2) leads from the command's folder to the modules.
fill_script = sed -e '/^@PRELOAD@$$/{r providers/preload.sh' -e 'd}' $(1) | \
    sed -e 's|@MODULE_DIR@|$(2)|' -e 's|@VERSION@|$(VERSION)|' \
    -e 's|@MPIRUN@|$(OMPI_MPIRUN)|' -e 's|@OMPI_MAJOR@|$(if $(HAS_OMPI),$(OMPI_MAJOR))|'

$(BUILD)/bin/%: $$(wildcard providers/*/%.in) providers/preload.sh include/fabctx/base.h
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

$(MODULE_DIR)/strict-supervisor: $(call objects,providers/strict/command/*.c \
    providers/strict/call_site.c providers/strict/source_reader.c)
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

$(MODULE_DIR)/libfabctx-ucx.so: $(filter-out %/signals.o,$(call objects,providers/ucx/*.c)) \
    $(call objects,providers/common/*.c)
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

PMIX_OBJECTS := $(call objects,providers/pmix/*.c)

# $(1) is the file to make, and $(2) the flag for its run-time search path.
link_pmix = $(LINK) -shared -Wl,-soname,libfabctx-pmix.so.$(MAJOR) -o $(1) $(PMIX_OBJECTS) \
    -Wl,--version-script=providers/pmix/fabctx-pmix.map -L$(BUILD)/lib -lfabctx $(2) $(PMIX_LIBS)

$(BUILD)/lib/libfabctx-pmix.so: $(PMIX_OBJECTS) providers/pmix/fabctx-pmix.map $(SHARED)
	$(call link_pmix,$@.$(VERSION),$(call search_beside,))
	ln -sf $(@F).$(VERSION) $@.$(MAJOR)
	ln -sf $(@F).$(MAJOR) $@

# ---- The Open MPI component and fabctx-mpirun, if Open MPI's internal headers are there

OMPI_CFLAGS ?= $(call package_cflags,ompi-c)
OMPI_LIBS ?= $(or $(call package_libs,ompi-c),-lmpi)
# Debian's plain mpirun may be MPICH's.
OMPI_BIN = $(shell $(PKG_CONFIG) --variable=exec_prefix ompi-c 2>/dev/null)/bin
OMPI_MPIRUN ?= $(firstword $(wildcard $(OMPI_BIN)/mpirun.openmpi $(OMPI_BIN)/mpirun) mpirun)
OMPI_MAJOR = $(shell echo OMPI_MAJOR_VERSION | $(CC) $(OMPI_CFLAGS) -include mpi.h -E -P - | tail -n 1)
# Its headers need a keyword that C11 lacks, and must agree with its library on 16-byte atomics.
MTL_CPPFLAGS := $(OMPI_CFLAGS) $(PMIX_CFLAGS) -Dasm=__asm__ \
    $(if $(filter x86_64-%,$(shell $(CC) -dumpmachine)),-mcx16)
HAS_OMPI := $(call has_library,ompi/mca/mtl/mtl.h,$(MTL_CPPFLAGS),$(OMPI_LIBS))
# Open MPI loads every component of a folder that it is given, so this one is alone in its folder.
MTL := $(if $(HAS_OMPI),$(MODULE_DIR)/openmpi/mca_mtl_fabctx.so)
MTL_OBJECTS := $(call objects,providers/ompi/*.c)
SCRIPTS += $(if $(HAS_OMPI),fabctx-mpirun)

$(BUILD)/obj/providers/ompi/%.o $(BUILD)/tidy/providers/ompi/%.ok: OUR_CPPFLAGS += $(MTL_CPPFLAGS)
# ThreadSanitizer cannot follow the fences in Open MPI's headers.
$(BUILD)/obj/providers/ompi/%.o: OUR_CFLAGS += $(if $(findstring thread,$(SANITIZE)),-fno-sanitize=thread)

# $(1) is the file to make, and $(2) the flag for its run-time search path. Open MPI unloads its
# components, but the handlers that libfabric and fabctx have left in the process must stay.
link_mtl = $(LINK) -shared -Wl,-z,nodelete -o $(1) $(MTL_OBJECTS) -L$(BUILD)/lib -lfabctx $(2) $(OMPI_LIBS)

$(MODULE_DIR)/openmpi/mca_mtl_fabctx.so: $(MTL_OBJECTS) $(SHARED)
	@mkdir -p $(@D)
	$(call link_mtl,$@,$(call search_beside,/../..))
