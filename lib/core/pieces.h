/* Users' lists of pieces. */
#ifndef FCX_PIECES_H
#define FCX_PIECES_H

#include <sys/uio.h>

/* Sums the lengths. It gives 0, or an error whose text names `call`. */
int fcx_check_pieces(const char *call, const struct iovec *iov, size_t count, size_t *len);
/* These copy the first `len` bytes of a list that has been checked. */
void fcx_gather(char *to, const struct iovec *iov, size_t len);
void fcx_scatter(const struct iovec *iov, const char *from, size_t len);

#endif
