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

FABCTX_CFLAGS = $(shell $(PKG_CONFIG) --cflags fabctx)
FABCTX_LIBS = $(shell $(PKG_CONFIG) --libs fabctx)

ON_LIBFABRIC := adopt_before adopt_after mpi_layer rpc_server
IN_C := pingpong bfs $(ON_LIBFABRIC)
IN_CXX := receiver receiver20
NVCC ?= $(shell command -v nvcc || command -v $(or $(CUDA_HOME),/usr/local/cuda)/bin/nvcc)
IN_CUDA := $(if $(NVCC),resident jacobi)

.PHONY: all clean
all: $(IN_C) $(IN_CXX) $(IN_CUDA)

$(ON_LIBFABRIC): fabric.o
$(ON_LIBFABRIC) bfs $(IN_CXX): launch.o

%.o: %.c $(wildcard $(HERE)common/*.h)
	$(CC) $(FABCTX_CFLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(IN_C): %: %.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(FABCTX_LIBS)

receiver: STANDARD := c++17
receiver20: STANDARD := c++20
$(IN_CXX): receiver.cpp
	$(CXX) -std=$(STANDARD) $(FABCTX_CFLAGS) $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ $(FABCTX_LIBS)

# nvcc does not know -Wl, which libfabric's flags may contain.
COMMA := ,
$(IN_CUDA): %: %.cu launch.c $(HERE)common/gpu.cuh
	$(NVCC) -O2 -D_GNU_SOURCE $(shell $(PKG_CONFIG) --cflags-only-I fabctx) $(NVCCFLAGS) -o $@ \
	    $(filter-out %.cuh,$^) $(subst -Wl$(COMMA),-Xlinker ,$(FABCTX_LIBS))

clean:
	rm -f *.o $(IN_C) $(IN_CXX) $(IN_CUDA)
