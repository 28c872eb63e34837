#ifndef FCX_LIBDIR_H
#define FCX_LIBDIR_H

/* A program that has linked the static library cannot tell where that was installed, and so where
 * its plug-ins are. `make install` therefore compiles libdir.c again for the archive, with LIBDIR
 * in it. In every other build this is empty. */
extern const char fcx_installed_libdir[];

#endif
