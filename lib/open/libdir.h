#ifndef FCX_LIBDIR_H
#define FCX_LIBDIR_H

/* A program that holds the static library cannot tell where that came from. So `make install`
 * compiles libdir.c again for the archive, with LIBDIR in it. Otherwise this is empty. */
extern const char fcx_installed_libdir[];

#endif
