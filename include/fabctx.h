/*
 * fabctx provides requests, completion dispatch and a portable endpoint for HPC fabrics.
 * `<fabctx.h>` declares the whole C interface, except for `<fabctx/pmix.h>` and the CUDA header
 * `<fabctx/signal.cuh>`. The following rules apply wherever a declaration does not say otherwise.
 *
 * **Results.** A call that returns `int` returns 0 on success and a negative errno on failure, and
 * fabctx_last_error then gives the cause. Each call lists its errors, except two that are common.
 * -EINVAL means that an argument is NULL or makes no sense, and -ENOMEM that memory ran out.
 *
 * **Posts.** A post is a call that starts an operation and takes a struct fabctx_req. If it
 * succeeds, the request and the buffer belong to the library until the request's `complete`
 * callback starts, which happens exactly once. If it fails, no callback runs. Any other memory that
 * you pass to a call is yours again when the call returns.
 *
 * **Threads.** One thread at a time may use an endpoint or an adopted queue. Endpoints that share a
 * domain count as one for this rule. With FABCTX_THREADS, any number of threads may call at once.
 *
 * **Callbacks.** The library has no thread of its own. Callbacks run only inside the calls that
 * make progress, wait, close or release, on the calling thread, and one at a time for each endpoint
 * or queue. A callback may make any call, except one that waits on, closes or releases its own
 * endpoint or queue. The writer of fabctx_set_log has rules of its own.
 *
 * **Structs that begin with `size`.** Set `size` to the `sizeof` of the struct, so that later
 * releases can add fields. In a struct of options, a field that is zero or NULL takes the value of
 * its environment variable, if it has one and that is set, and otherwise its default. settings.md
 * lists the variables and the values that they accept.
 *
 * Names such as design.md are pages of the manual, which is installed in `share/doc/fabctx/docs`.
 */
#ifndef FABCTX_H
#define FABCTX_H

#include <fabctx/am.h>
#include <fabctx/base.h>
#include <fabctx/cache.h>
#include <fabctx/cq.h>
#include <fabctx/device.h>
#include <fabctx/ep.h>
#include <fabctx/log.h>
#include <fabctx/match.h>
#include <fabctx/mem.h>
#include <fabctx/observe.h>
#include <fabctx/peer.h>
#include <fabctx/progress.h>
#include <fabctx/providers.h>
#include <fabctx/req.h>
#include <fabctx/rma.h>
#include <fabctx/stream.h>
#include <fabctx/tagged.h>

#endif
