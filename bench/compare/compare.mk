# `make compare`: fabctx beside the raw interfaces, Open MPI and MPICH. See docs/benchmark.md.

ROUNDS ?= 41
HPCC_ROUNDS ?= 5
OPEN_MPI_RUN ?= $(OMPI_MPIRUN)
MPICH_RUN ?= $(shell command -v mpiexec.mpich || echo mpiexec.hydra)

COMPARE_OBJECTS := $(call objects,$(addprefix bench/compare/,command.c relay.c setups.c))
COMPARE_RANKS := $(BUILD)/bin/compare-openmpi $(BUILD)/bin/compare-mpich

$(BUILD)/tidy/bench/compare/rank.ok: OUR_CPPFLAGS += $(call package_cflags,ompi-c)

# The benchmark, with other lists of commands and workloads.
$(BUILD)/bin/fabctx-compare: private BENCH_OBJECTS := \
    $(filter-out %/bench/registry.o,$(BENCH_OBJECTS)) $(COMPARE_OBJECTS)
$(BUILD)/bin/fabctx-compare: $(BENCH_OBJECTS) $(COMPARE_OBJECTS) $(SHARED)
	@mkdir -p $(@D)
	$(call link_bench,$@,$(call search_beside,/../lib))

$(BUILD)/bin/compare-openmpi: MPI_PACKAGE := ompi-c
$(BUILD)/bin/compare-mpich: MPI_PACKAGE := mpich
$(COMPARE_RANKS): bench/compare/rank.c $(wildcard bench/*/*.h) \
    $(call objects,$(addprefix bench/,workloads/buffers.c workloads/cuda.c workloads/stopwatch.c harness/channel.c))
	@mkdir -p $(@D)
	@$(PKG_CONFIG) --exists $(MPI_PACKAGE) || \
	    { echo 'pkg-config does not know $(MPI_PACKAGE); run make deps compare' >&2; false; }
	$(LINK) $(OUR_CPPFLAGS) $(CPPFLAGS) -Ibench $(call package_cflags,$(MPI_PACKAGE)) -o $@ \
	    $(filter %.c %.o,$^) $(call package_libs,$(MPI_PACKAGE)) -ldl

.PHONY: compare
compare: all $(BUILD)/bin/fabctx-compare $(COMPARE_RANKS)
	@OPEN_MPI_RUN='$(OPEN_MPI_RUN)' MPICH_RUN='$(MPICH_RUN)' HPCC_ROUNDS=$(HPCC_ROUNDS) \
	    bench/compare/run $(BUILD) --rounds $(ROUNDS)
