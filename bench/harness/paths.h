/* Finds the files that are installed with this program, under whatever prefix. */
#ifndef BENCH_PATHS_H
#define BENCH_PATHS_H

/* The path of the command `name` in this program's folder. The caller frees it. */
char *path_beside_program(const char *name);

/* Loads a library by its path from libfabctx's folder. NULL leaves the cause in dlerror. */
void *load_beside_library(const char *name);

#endif
