/* The socket between the conductor and one worker. */
#ifndef BENCH_CHANNEL_H
#define BENCH_CHANNEL_H

#include "harness/bench.h"

enum message_kind {
    MESSAGE_TASK,      /* to a worker; an empty one tells it to close */
    MESSAGE_ALLGATHER, /* a worker's share, answered with those of all ranks */
    MESSAGE_REPLY,     /* to an order */
    MESSAGE_FAILURE,   /* its text; the worker then exits */
};

struct message {
    enum message_kind kind;
    size_t len;
    char *bytes; /* the receiver frees them */
};

/* These give false if the other end is gone. */
bool channel_send(int channel, enum message_kind kind, const void *bytes, size_t len);
bool channel_receive(int channel, struct message *message);

#endif
