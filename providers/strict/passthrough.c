/* The calls on an endpoint that are not checked: connections and collectives. They only put the
 * provider's objects in place of ours. */
#include "operation.h"
#include "region.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

static int set_name(fid_t fid, void *address, size_t length)
{
    return fi_setname(unwrap(fid), address, length);
}

static int get_name(fid_t fid, void *address, size_t *length)
{
    return fi_getname(unwrap(fid), address, length);
}

static int get_peer(struct fid_ep *ep, void *address, size_t *length)
{
    return fi_getpeer(real_ep(ep), address, length);
}

static int connect_to(struct fid_ep *ep, const void *address, const void *data, size_t length)
{
    return fi_connect(real_ep(ep), address, data, length);
}

static int accept_from(struct fid_ep *ep, const void *data, size_t length)
{
    return fi_accept(real_ep(ep), data, length);
}

static int shut_down(struct fid_ep *ep, uint64_t flags)
{
    int result = fi_shutdown(real_ep(ep), flags);

    /* The provider may discard what was in flight, with no entry. */
    if (result == 0) {
        checker_lock();
        operations_abandon(((struct endpoint *)ep)->original, "its endpoint was shut down");
        checker_unlock();
    }
    return result;
}

static int join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **group,
                void *context)
{
    return fi_join(real_ep(ep), address, flags, group, context);
}

/* listen and reject belong to passive endpoints, which are not wrapped. */
struct fi_ops_cm cm_ops = {
    .size = sizeof cm_ops,
    .setname = set_name,
    .getname = get_name,
    .getpeer = get_peer,
    .connect = connect_to,
    .accept = accept_from,
    .shutdown = shut_down,
    .join = join,
};

static ssize_t barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
    return fi_barrier(real_ep(ep), group, context);
}

static ssize_t barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags, void *context)
{
    return fi_barrier2(real_ep(ep), group, flags, context);
}

static ssize_t broadcast(struct fid_ep *ep, void *buf, size_t count, void *desc, fi_addr_t group,
                         fi_addr_t root, enum fi_datatype datatype, uint64_t flags, void *context)
{
    return fi_broadcast(real_ep(ep), buf, count, region_real_desc(desc), group, root, datatype,
                        flags, context);
}

#define BUFFERS                                                                                    \
    struct fid_ep *ep, const void *buf, size_t count, void *desc, void *result, void *result_desc
#define REAL_BUFFERS                                                                               \
    real_ep(ep), buf, count, region_real_desc(desc), result, region_real_desc(result_desc)

static ssize_t alltoall(BUFFERS, fi_addr_t group, enum fi_datatype datatype, uint64_t flags,
                        void *context)
{
    return real_ep(ep)->collective->alltoall(REAL_BUFFERS, group, datatype, flags, context);
}

static ssize_t allreduce(BUFFERS, fi_addr_t group, enum fi_datatype datatype, enum fi_op op,
                         uint64_t flags, void *context)
{
    return real_ep(ep)->collective->allreduce(REAL_BUFFERS, group, datatype, op, flags, context);
}

static ssize_t allgather(BUFFERS, fi_addr_t group, enum fi_datatype datatype, uint64_t flags,
                         void *context)
{
    return real_ep(ep)->collective->allgather(REAL_BUFFERS, group, datatype, flags, context);
}

static ssize_t reduce_scatter(BUFFERS, fi_addr_t group, enum fi_datatype datatype, enum fi_op op,
                              uint64_t flags, void *context)
{
    return real_ep(ep)->collective->reduce_scatter(REAL_BUFFERS, group, datatype, op, flags,
                                                   context);
}

static ssize_t reduce(BUFFERS, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
                      enum fi_op op, uint64_t flags, void *context)
{
    return real_ep(ep)->collective->reduce(REAL_BUFFERS, group, root, datatype, op, flags, context);
}

static ssize_t scatter(BUFFERS, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
                       uint64_t flags, void *context)
{
    return real_ep(ep)->collective->scatter(REAL_BUFFERS, group, root, datatype, flags, context);
}

static ssize_t gather(BUFFERS, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
                      uint64_t flags, void *context)
{
    return real_ep(ep)->collective->gather(REAL_BUFFERS, group, root, datatype, flags, context);
}

/* libfabric's headers have no call that reaches the `msg` slot. */
struct fi_ops_collective collective_ops = {
    .size = sizeof collective_ops,
    .barrier = barrier,
    .broadcast = broadcast,
    .alltoall = alltoall,
    .allreduce = allreduce,
    .allgather = allgather,
    .reduce_scatter = reduce_scatter,
    .reduce = reduce,
    .scatter = scatter,
    .gather = gather,
    .barrier2 = barrier2,
};
