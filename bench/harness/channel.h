/* Messages on the socket between the coordinator and one worker. The calls block. */
#ifndef BENCH_CHANNEL_H
#define BENCH_CHANNEL_H

#include "harness/bench.h"

enum message_kind {
    MESSAGE_TASK,      /* to a worker; an empty one tells it to close */
    MESSAGE_ALLGATHER, /* a worker's bytes, or in return those of all ranks */
    MESSAGE_REPLY,     /* from a worker, when it has opened or finished a task */
    MESSAGE_FAILURE,   /* from a worker: the error text. It then waits to be killed */
};

struct message {
    enum message_kind kind;
    size_t len;
    char *bytes; /* followed by a zero byte; the receiver frees them */
};

/* Both return false if the other end is gone. */
bool channel_send(int channel, enum message_kind kind, const void *bytes, size_t len);
bool channel_receive(int channel, struct message *message);

#endif
