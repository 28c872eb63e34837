/* The one part of the ucx back end that is linked into libfabctx: it runs before UCX is loaded. */
#ifndef FCX_UCX_LOADER_H
#define FCX_UCX_LOADER_H

/* dlopen, but the program keeps its signal handlers. */
void *fcx_ucx_load(const char *path, int flags);

#endif
