#include "harness/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

static bool transfer(int channel, char *bytes, size_t len, bool sending)
{
    while (len) {
        ssize_t moved =
            sending ? send(channel, bytes, len, MSG_NOSIGNAL) : recv(channel, bytes, len, 0);
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return false;
        bytes += moved;
        len -= (size_t)moved;
    }
    return true;
}

bool channel_send(int channel, enum message_kind kind, const void *bytes, size_t len)
{
    uint64_t header[2] = {kind, len};
    return transfer(channel, (char *)header, sizeof(header), true) &&
           transfer(channel, (char *)bytes, len, true);
}

bool channel_receive(int channel, struct message *message)
{
    uint64_t header[2];
    *message = (struct message){0};
    if (!transfer(channel, (char *)header, sizeof(header), false))
        return false;
    char *bytes = allocate(header[1] + 1, 1);
    if (!transfer(channel, bytes, header[1], false)) {
        free(bytes);
        return false;
    }
    *message = (struct message){(enum message_kind)header[0], header[1], bytes};
    return true;
}
