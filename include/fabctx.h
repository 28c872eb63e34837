/* fabctx: completion records, dispatch and a portable endpoint for HPC fabrics. */
#ifndef FABCTX_H
#define FABCTX_H

#include <fabctx/am.h>
#include <fabctx/base.h>
#include <fabctx/cache.h>
#include <fabctx/cq.h>
#include <fabctx/device.h>
#include <fabctx/ep.h>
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
