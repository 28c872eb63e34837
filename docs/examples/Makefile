# Builds the examples against the installed fabctx that pkg-config finds; see README.md.
# To build in another folder, run `make -f PATH/TO/Makefile` there. That path may have no blanks.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
VPATH := $(HERE) $(HERE)common
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g -Wall -Wextra
CXXFLAGS ?= -O2 -g -Wall -Wextra

ifneq ($(MAKECMDGOALS),clean)
ifneq ($(shell $(PKG_CONFIG) --exists fabctx && echo found),found)
$(error pkg-config finds no fabctx. Install it, and add PREFIX/lib/pkgconfig to PKG_CONFIG_PATH)
endif
endif

# $(call with_flags,--cflags) COMMAND appends fabctx's flags to a command. xargs undoes pkg-config's
# escapes as the shell would, and also accepts the parentheses that it leaves bare in a path.
with_flags = $(PKG_CONFIG) $(1) fabctx | xargs

ON_LIBFABRIC := adopt_before adopt_after mpi_layer rpc_server
IN_C := pingpong bfs service_server service_client $(ON_LIBFABRIC)
IN_CXX := receiver receiver20
NVCC ?= $(shell command -v nvcc || command -v $(or $(CUDA_HOME),/usr/local/cuda)/bin/nvcc)
IN_CUDA := $(if $(NVCC),resident jacobi)

.PHONY: all clean
all: $(IN_C) $(IN_CXX) $(IN_CUDA)

$(ON_LIBFABRIC): fabric.o
$(ON_LIBFABRIC) bfs $(IN_CXX) $(IN_CUDA): launch.o

service_server: LDFLAGS += -pthread

%.o: %.c $(wildcard $(HERE)*.h $(HERE)common/*.h)
	$(call with_flags,--cflags) $(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(IN_C): %: %.o
	$(call with_flags,--libs) $(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^

receiver: STANDARD := c++17
receiver20: STANDARD := c++20
$(IN_CXX): receiver.cpp
	$(call with_flags,--cflags --libs) $(CXX) -std=$(STANDARD) $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS) \
	    -o $@ $^

%.o: %.cu $(HERE)common/gpu.cuh $(HERE)common/launch.h
	$(call with_flags,--cflags-only-I) $(NVCC) -O2 $(NVCCFLAGS) -c -o $@ $<

# nvcc does not know -Wl, and splits a linker option at its blanks. The host compiler therefore
# links, with the folders in which nvcc would look for the CUDA runtime.
CUDA_FOLDERS = $(shell $(NVCC) --dryrun any.o 2>&1 | sed -n 's/^.. LIBRARIES=//p')
$(IN_CUDA): %: %.o
	$(call with_flags,--libs) $(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ \
	    $(CUDA_FOLDERS) -lcudart_static -ldl -lrt -pthread

clean:
	rm -f *.o $(IN_C) $(IN_CXX) $(IN_CUDA)
