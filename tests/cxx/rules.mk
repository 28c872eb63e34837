# The C++ suite: one binary for each compiler and standard, always under UBSan.

CXXFLAGS ?= -O1 -g
CC_CXX := $(if $(findstring clang,$(CC)),clang++,g++)
OTHER_CXX := $(filter-out $(CC_CXX),g++ clang++)
# The run-times of the other sanitizers do not mix, so with those only CC's own C++ compiler counts.
CXX_COMPILERS ?= $(CC_CXX) \
    $(if $(SANITIZE)$(findstring --coverage,$(CFLAGS)),,$(notdir $(shell command -v $(OTHER_CXX))))
CXX_SUITES := $(foreach compiler,$(CXX_COMPILERS),cxx-$(compiler)-17 cxx-$(compiler)-20)
OUR_CXXFLAGS := $(filter-out -std=%,$(OUR_CFLAGS)) -Wpedantic -Wnon-virtual-dtor -Winvalid-offsetof \
    -fsanitize=undefined,vptr -fno-sanitize-recover=all

# $(1) is the compiler, and $(2) the standard.
define cxx_suite
$(BUILD)/obj/tests/cxx-$(1)-$(2)/%.o: tests/cxx/%.cpp
	@mkdir -p $$(@D)
	$(1) -std=c++$(2) $$(OUR_CPPFLAGS) $$(CPPFLAGS) $$(OUR_CXXFLAGS) $$(CXXFLAGS) -MMD -MP -c $$< -o $$@

$(BUILD)/tests/cxx-$(1)-$(2): $(SHARED) \
    $(patsubst tests/cxx/%.cpp,$(BUILD)/obj/tests/cxx-$(1)-$(2)/%.o,$(wildcard tests/cxx/*.cpp)) \
    $(call objects,tests/support/*.c docs/examples/common/fabric.c)
	@mkdir -p $$(@D)
	$(1) $$(OUR_CXXFLAGS) $$(CXXFLAGS) $(filter --coverage,$(CFLAGS)) $$(LDFLAGS) -o $$@ \
	    $$(filter %.o,$$^) $$(USE_FABCTX) $$(SYSTEM_LIBS) $$(CRITERION_LIBS)
endef
$(foreach compiler,$(CXX_COMPILERS),$(foreach standard,17 20,\
    $(eval $(call cxx_suite,$(compiler),$(standard)))))

tests: $(CXX_SUITES:%=$(BUILD)/tests/%)
