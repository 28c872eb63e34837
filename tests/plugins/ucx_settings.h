/* Ways to run a job on "ucx", whichever provider the binary was given. */
#ifndef TESTS_UCX_SETTINGS_H
#define TESTS_UCX_SETTINGS_H

#include "support/op.h"

#include <stdlib.h>

static inline void use_ucx(void)
{
    setenv("FABCTX_TEST_PROVIDER", "ucx", 1);
}

static inline void over_tcp(struct fabctx_ep_opts *opts)
{
    (void)opts;
    setenv("UCX_TLS", "tcp,self", 1);
}

static inline void without_error_handling(struct fabctx_ep_opts *opts)
{
    (void)opts;
    setenv("UCX_MM_ERROR_HANDLING", "n", 1);
}

#endif
