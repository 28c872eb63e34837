# Each folder of tests/ is a Criterion binary, and each file of programs/ a program

SUITES := $(filter-out cxx sim support gpu device_sim programs fuzz,$(notdir $(patsubst %/,%,$(wildcard tests/*/))))
TEST_PROGRAMS := $(patsubst tests/programs/%.c,%,$(wildcard tests/programs/*.c))
CRITERION_LIBS ?= $(or $(call package_libs,criterion),-lcriterion)

$(BUILD)/obj/tests/%.o: OUR_CPPFLAGS += -Itests $(call package_cflags,criterion)

# Any test may use tests/gpu, which needs the simulated driver unless it is to run on a real GPU.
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

# The folder SUITE/mpi is a plain MPI program, which that suite runs as SUITE_mpi.
MPI_PROGRAMS := $(BUILD)/tests/strict_mpi $(BUILD)/tests/ompi_mpi
MPI_OBJECTS := $(call objects,tests/*/mpi/*.c)
$(BUILD)/tests/strict: | $(if $(OMPI_CFLAGS),$(BUILD)/tests/strict_mpi)
$(BUILD)/tests/ompi $(BUILD)/tests/cluster: | $(if $(HAS_OMPI),$(BUILD)/tests/ompi_mpi)
$(MPI_PROGRAMS): $(BUILD)/tests/%_mpi: $$(call objects,tests/$$*/mpi/*.c)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(OMPI_LIBS)
$(BUILD)/tests/ompi_mpi: $(GPU_SUPPORT)
$(BUILD)/obj/tests/strict/mpi/%.o $(BUILD)/tests/strict_mpi: \
    OUR_CFLAGS := $(filter-out -fsanitize=%,$(OUR_CFLAGS))
$(MPI_OBJECTS) $(MPI_OBJECTS:$(BUILD)/obj/%.o=$(BUILD)/tidy/%.ok): OUR_CPPFLAGS += $(MTL_CPPFLAGS)

$(BUILD)/tests/pmix_ring: $(BUILD)/lib/libfabctx-pmix.so
$(BUILD)/tests/pmix_ring: private USE_FABCTX += -lfabctx-pmix

# tests/run preloads this into programs with and without sanitizers, so it is built with none.
QUICK_START := $(BUILD)/tests/libquick-start.so
$(QUICK_START): tests/support/preload/quick_start.c
	@mkdir -p $(@D)
	$(CC) $(OUR_CPPFLAGS) $(filter-out -fsanitize=%,$(OUR_CFLAGS)) -O2 -shared -o $@ $< -ldl
$(call objects,tests/support/job.c): | $(QUICK_START)

# The unit tests reach inside, so they link the static library.
$(BUILD)/tests/unit $(BUILD)/tests/device: USE_FABCTX = $(STATIC)
$(SUITES:%=$(BUILD)/tests/%): $(BUILD)/tests/%: \
    $$(call objects,tests/$$*/*.c tests/support/*.c) $(SHARED) $(STATIC) $(GPU_SUPPORT)
	@mkdir -p $(@D)
	$(LINK) -o $@ $(filter %.o,$^) $(GPU_SUPPORT) $(USE_FABCTX) $(SYSTEM_LIBS) $(CRITERION_LIBS)

tests: all $(QUICK_START) \
    $(SUITES:%=$(BUILD)/tests/%) $(TEST_PROGRAMS:%=$(BUILD)/tests/%)

include tests/cxx/rules.mk
include tests/support/scripted/rules.mk
-include tests/sim/rules.mk

# The examples are built as the library was.
$(BUILD)/obj/tests/examples/%.o $(BUILD)/tidy/tests/examples/%.ok: OUR_CPPFLAGS += \
    -DTEST_CC='"$(CC)"' -DTEST_CXX='"$(CC_CXX)"' \
    -DTEST_FLAGS='"$(filter -fsanitize=% -fno-sanitize% --coverage,$(OUR_CFLAGS) $(CFLAGS))"'

test: tests
	@BUILD=$(BUILD) tests/run $(TESTS)

# The cut to run before each commit: every back end, and each layer on at least one provider.
CHECK_TESTS := conformance:shm conformance:shm+match conformance:ucx sim \
    $(if $(filter x86_64,$(shell uname -m)),conformance:psm2 psm:psm2-native adopted:psm2) \
    transfer:shm adopted:shm memory:shm shm tcp selection device unit
CHECK_SUITES := $(sort $(foreach test,$(or $(TESTS),$(CHECK_TESTS)),$(firstword $(subst :, ,$(test)))))

.PHONY: check
check: all doc-check $(QUICK_START) $(if $(filter cxx,$(CHECK_SUITES)),tests) \
    $(addprefix $(BUILD)/tests/,$(filter-out cxx,$(CHECK_SUITES)) $(TEST_PROGRAMS))
	@.ci/layers
	@if command -v clang-format >/dev/null; then clang-format --dry-run --Werror $(SOURCES); \
	    else echo "clang-format is not installed, so the format was not checked"; fi
	@BUILD=$(BUILD) tests/run $(or $(TESTS),$(CHECK_TESTS))

soak: tests
	@BUILD=$(BUILD) FABCTX_TEST_SOAK=1 RUNS=1 JOBS=1 SUITE_SECONDS=3700 \
	    tests/run $(or $(TESTS),conformance) -- --filter 'soak/*'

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
