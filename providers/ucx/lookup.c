/* Asking a port for its worker's address. The library's retries of a refused post drive it. */
#include "ports.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int unreachable(const struct fcx_services *services, int error)
{
    return error == ECONNREFUSED
               ? services->fail(-ECONNRESET, "nothing listens on its port")
               : services->fail(-ECONNRESET, "its port cannot be reached: %s", strerror(error));
}

static int start(const struct fcx_services *services, const union fcx_socket_address *address,
                 struct ucx_lookup **started)
{
    struct ucx_lookup *lookup = *started = malloc(sizeof(*lookup));
    if (!lookup)
        return services->fail(-ENOMEM, "out of memory for a lookup");
    lookup->received = 0;
    lookup->fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (lookup->fd >= 0 &&
        (connect(lookup->fd, &address->any, fcx_ip_len(address)) == 0 || errno == EINPROGRESS))
        return 0;
    int error = errno;
    /* A lack of file descriptors here must not count as a failure of the peer. */
    int shortage = lookup->fd < 0 ? fcx_ucx_diagnose_fds(services) : 0;
    return shortage ? shortage : unreachable(services, error);
}

/* UCX can crash on a bad address, so nothing that another kind of server sends may get there. */
static int check(const struct ucx_fabric *fabric, const struct ucx_lookup *lookup, bool ended)
{
    const struct fcx_services *services = fabric->services;
    const struct ucx_answer *answer = &lookup->answer;
    size_t len = lookup->received;
    bool is_foreign = memcmp(answer->magic, UCX_ANSWER_MAGIC,
                             len < sizeof(answer->magic) ? len : sizeof(answer->magic)) != 0;
    if (!is_foreign && !ended)
        return -EAGAIN;
    if (is_foreign || len < UCX_ANSWER_HEADER ||
        len - UCX_ANSWER_HEADER != le32toh(answer->address_len) ||
        !ucx_may_be_address(answer->address, len - UCX_ANSWER_HEADER))
        return services->fail(-ECONNRESET, "what listens on its port is no endpoint of ucx");
    if (strncmp(answer->wire, fabric->base.wire, sizeof(answer->wire)) != 0)
        return services->fail(-ECONNRESET,
                              "it uses %.*s, and this endpoint uses %s; open both with the same "
                              "features and settings",
                              (int)sizeof(answer->wire), answer->wire, fabric->base.wire);
    /* The answer may have waited here for long. See `check_before_connect`. */
    if (answer->host_id && le64toh(answer->host_id) == services->host_id() &&
        services->process_ended(le32toh(answer->pid)))
        return services->fail(-ECONNRESET, "its process has ended");
    return 0;
}

int fcx_ucx_look_up(const struct ucx_fabric *fabric, const union fcx_socket_address *address,
                    struct ucx_lookup **started)
{
    int status = *started ? 0 : start(fabric->services, address, started);
    struct ucx_lookup *lookup = *started;
    if (status || !lookup)
        return status;
    ssize_t len;
    while ((len = recv(lookup->fd, (char *)&lookup->answer + lookup->received,
                       sizeof(lookup->answer) - lookup->received, 0)) > 0)
        lookup->received += (size_t)len;
    if (len < 0 && errno != EAGAIN)
        return unreachable(fabric->services, errno);
    return check(fabric, lookup, len == 0 || lookup->received == sizeof(lookup->answer));
}

void fcx_ucx_end_lookup(struct ucx_lookup **lookup)
{
    if (*lookup && (*lookup)->fd >= 0)
        close((*lookup)->fd);
    free(*lookup);
    *lookup = NULL;
}
