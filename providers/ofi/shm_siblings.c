/* Siblings: endpoints of shm in one process that are each other's peers. The provider gives them
 * pointers into each other's memory, and unmaps that memory at close, which would crash the other.
 *
 * So the provider's close is deferred. A sibling that the user closes only loses its file, like a
 * process that has left, and keeps its fabric open. The last of a group to be closed closes them
 * all. `mutex` guards the process-wide list, and each entry's `group` and `closed`. */
#include "shm.h"

#include "shm_file.h"

#include <sys/mman.h>

struct ofi_sibling {
    struct fcx_link link;
    struct ofi_transport *transport;
    struct fcx_transport_ops inner; /* the ops that this file wraps */
    uint64_t group;                 /* equal among siblings that a chain of peers connects */
    bool closed;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct fcx_link siblings = {&siblings, &siblings};
static uint64_t last_group;

static struct ofi_sibling *sibling_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct ofi_sibling, link);
}

static const char *address_of(const struct ofi_sibling *sibling)
{
    return (const char *)sibling->transport->base.address;
}

static struct ofi_sibling *find(const char *address)
{
    FCX_FOR_EACH (link, &siblings)
        if (strcmp(address_of(sibling_at(link)), address) == 0)
            return sibling_at(link);
    return NULL;
}

static void merge(uint64_t group, uint64_t into)
{
    FCX_FOR_EACH (link, &siblings)
        if (sibling_at(link)->group == group)
            sibling_at(link)->group = into;
}

/* Joins the groups of `self` and of the endpoint at `address`. Returns false if that is not on the
 * list. */
static bool link_with(struct ofi_sibling *self, const char *address)
{
    pthread_mutex_lock(&mutex);
    const struct ofi_sibling *other = find(address);
    if (other)
        merge(other->group, self->group);
    pthread_mutex_unlock(&mutex);
    return other;
}

static int peer_add(struct fcx_transport *base, const void *address, size_t len, uint64_t *handle)
{
    struct ofi_sibling *self = ofi_transport_of(base)->sibling;
    if (!memchr(address, '\0', len))
        return self->inner.peer_add(base, address, len, handle);
    /* The list alone does not tell, since a forked child inherits its parent's. */
    bool in_process = shm_file_owner(address) == getpid();
    bool is_sibling = in_process && link_with(self, address);
    bool gone = !is_sibling && shm_file_is_gone(address);
    if (gone || (is_sibling && strcmp(address, address_of(self)) != 0))
        base->check_before_connect = true;
    if (!gone || !in_process)
        return self->inner.peer_add(base, address, len, handle);
    /* A closed endpoint of this process. The provider would still find its pointer, which now
     * dangles. */
    *handle = SHM_NO_FILE;
    return 0;
}

static bool any_open(uint64_t group)
{
    FCX_FOR_EACH (link, &siblings)
        if (sibling_at(link)->group == group && !sibling_at(link)->closed)
            return true;
    return false;
}

static void close_transport(struct fcx_transport *base)
{
    struct ofi_transport *transport = ofi_transport_of(base);
    uint64_t group;
    struct fcx_link to_close;
    fcx_list_init(&to_close);
    transport->fabric->extra_refs++;

    pthread_mutex_lock(&mutex);
    transport->sibling->closed = true;
    group = transport->sibling->group;
    if (any_open(group)) {
        shm_unlink(shm_file_name(address_of(transport->sibling)));
    } else {
        FCX_FOR_EACH (link, &siblings) {
            if (sibling_at(link)->group == group) {
                fcx_list_remove(link);
                fcx_list_append(&to_close, link);
            }
        }
    }
    pthread_mutex_unlock(&mutex);

    FCX_FOR_EACH (link, &to_close) {
        struct ofi_sibling *sibling = sibling_at(link);
        struct fcx_fabric *fabric = &sibling->transport->fabric->base;
        sibling->inner.close(&sibling->transport->base);
        fabric->ops->close(fabric);
        free(sibling);
    }
}

int fcx_ofi_track_siblings(struct ofi_transport *transport)
{
    struct ofi_sibling *sibling = malloc(sizeof(*sibling));
    if (!sibling)
        return fcx_services.fail(-ENOMEM, "out of memory for an endpoint");
    *sibling = (struct ofi_sibling){.transport = transport, .inner = transport->base.ops};
    transport->sibling = sibling;
    transport->base.ops.peer_add = peer_add;
    transport->base.ops.close = close_transport;
    pthread_mutex_lock(&mutex);
    sibling->group = ++last_group;
    fcx_list_append(&siblings, &sibling->link);
    pthread_mutex_unlock(&mutex);
    return 0;
}
