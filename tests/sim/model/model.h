/* The model: users of the public API, and what the contract promises them.
 *
 * A node is one life of a rank: a process with one endpoint. It is open, closing, closed or killed,
 * and a restart makes a new node. An op is a request in flight, and a message is what has been sent
 * and not yet received. The model never asks the back end what became of a message: it allows a
 * loss or an error only where the user could have learnt of a cause through the API, or a fault was
 * injected. Every allowance for a known limit of the library is in limits.c.
 *
 * Nodes, peers and windows last until the end of the run. */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "backend/control.h"

#include <fabctx.h>

#include <errno.h>

#define PIECES_MAX 6
/* The library looks at its peers a little more often than this. */
#define TICK (260 * FCX_MS)
/* The most that one pack of active messages takes, with its state. */
#define PACK_FOOTPRINT 16384
/* A payload begins with its message's number, as far as it has room. */
#define ID_SIZE sizeof(uint32_t)

enum node_state {
    NODE_OPEN,
    NODE_CLOSING,
    NODE_CLOSED,
    NODE_KILLED
};

struct node {
    unsigned rank, generation;
    struct node *predecessor;
    enum node_state state;
    struct sim_process *process;
    struct fabctx_ep *ep; /* NULL once it is closed or killed */
    struct fabctx_ep_info info;
    struct fabctx_domain *domain;
    struct CUstream_st *stream;
    uint8_t address[256];
    size_t address_len;
    char name[384], port[32]; /* the second is empty unless it listens */
    bool impatient;           /* its connect time-out is short enough to hit a live peer */
    bool accepts;             /* it has an arrival callback */
    bool traces, woken, calling_back;
    const struct sim_thread *closer; /* the thread that is in its close */
    int drain_ms;
    int64_t drain_ends;      /* the close may give up from then on */
    size_t idle_entries_max; /* of its cache */

    struct fcx_link peers, removed_peers; /* the oldest first */
    fabctx_peer highest_peer;

    struct fcx_link ops; /* in the order of posting */
    size_t op_count;
    struct op *spare_op; /* inside `complete`: the request, to be posted again */
    uint64_t posted, completed;

    struct fcx_link tagged, active; /* the messages on their way here, in the order of sending */
    uint64_t next_number;           /* for the next numbered tag that is sent here */
    uint64_t am_sent, am_handled;
    size_t am_cap, am_allowance; /* it may hold their sum */

    /* Progress has reported an error since the messages before this serial were sent. */
    uint64_t loss_reported_at;
    bool unconfirmed; /* it ended without a close that vouched for its messages */

    struct fcx_link windows, keys, unflushed;
};

enum origin {
    BY_ADDRESS,
    BY_NAME,
    BY_PORT,
    BY_ARRIVAL
};

/* What one add, lookup or arrival gave. */
struct peer {
    struct fcx_link link;
    struct node *node, *target;
    fabctx_peer id;
    enum origin origin;
    int64_t since;
    uint64_t serial;
    bool removed, failed;
    bool cut_off;            /* it was removed with a broken connection, while its target lived */
    unsigned excess_replies; /* packs that were taken for replies past half of the cap */
};

struct buffer {
    struct iovec pieces[PIECES_MAX];
    size_t count, len;
    bool on_device;
    struct fabctx_mem *mem;
};

/* A range of a window that one operation at a time uses. */
struct place {
    struct window *window;
    unsigned cell;
    size_t offset, len;
};

enum message_kind {
    MESSAGE_SEND,
    MESSAGE_INJECT,
    MESSAGE_NOTICE,
    MESSAGE_ACTIVE
};

enum reply {
    REPLY_NONE,
    REPLY_ANY,
    REPLY_LONGEST
};

struct message {
    struct fcx_link link;
    enum message_kind kind;
    uint64_t serial;
    struct peer *peer; /* the sender's */
    struct op *send;   /* while that is in flight */
    uint64_t tag;      /* or the handler's id */
    size_t len;
    enum reply reply;
    bool withdrawn; /* it must never arrive */
    bool excused;   /* something that the user was told of may have lost it */
    uint64_t
        receive_before; /* a later message has matched this receive, so it has an earlier one */
    struct place place; /* of a notice's put */
};

struct op_kind {
    struct fabctx_req_ops ops;
    bool receives;
    /* Checks a completion, after the checks that all kinds share. */
    void (*check)(struct op *, const struct fabctx_event *);
    /* May be NULL: whether this kind has a cause of its own for a failure. */
    bool (*explains)(const struct op *, int status);
};

struct op {
    struct fcx_link link;
    struct fabctx_req req;
    const struct op_kind *kind;
    uint64_t serial;
    struct node *node;
    struct peer *peer; /* NULL for any */
    struct buffer buffer;
    int64_t deadline;
    uint64_t faults_before; /* its process's, before the post */
    bool cancelled, overdue, in_stream;
    bool matched_unasked; /* a send whose receive had no room, and so needed nothing of it */
    bool cancelled_in_backlog, synchronous;
    struct message *message; /* of a send, until it is received */

    /* Receives. A later receive has taken a message that this one matches, so it has one already,
     */
    uint64_t tag, ignore;
    uint64_t sent_before;       /* which was sent before this serial, */
    const struct peer *rival;   /* and, if through this peer, */
    uint64_t rival_serial;      /* before that message. */
    bool matched_before_cancel; /* A cancel from now on is too late. */
    uint32_t *signal;

    /* One-sided operations. */
    struct place place;
    bool late;          /* the window had been released before the post */
    uint64_t inherited; /* a flush: a bit for each errno among the operations that it waits for */
    union word {
        uint32_t u32;
        uint64_t u64;
    } result, old, updated;
    bool fetches;
};

struct world {
    uint64_t features;
    unsigned rank_count, hosts;
    struct node **ranks; /* the newest node of each; NULL before its first open */
    uint64_t serial;     /* orders all posts, messages and reports */
    uint64_t callbacks;

    unsigned timeout_rate, callback_rate, reply_rate; /* in thousandths */
    size_t longest;                                   /* of a tagged message */
    uint64_t device_path;
    bool rankless;      /* the endpoints have no rank, though the model still numbers them */
    bool services;      /* peers also come by lookup and by arrival */
    bool only_restarts; /* see struct scenario */
    bool calm;          /* faults are off for good */
    bool stopped_any;   /* some operation has been cancelled, timed or had its peer removed */
    bool orderly; /* it has no errors, removals or restarts, so nothing excuses a loss or a hang */
    bool last_messages; /* each has a tag of its own, so it can match only its own receive */
    void **kept;
    size_t kept_count;
};

extern struct world world;

#define ITEM_AT(pointer, type) fabctx_container_of(pointer, type, link)

/* ---- scenario.c ---- */

/* Zeroed memory that lasts until the end of the run. */
void *world_keep(size_t size);
/* Perhaps takes some random steps, from inside a callback. */
void act_in_callback(struct node *node);

/* ---- settle.c ---- */

/* With faults off: all between live peers must finish, and every close must leave nothing. */
void settle(void);

/* ---- node.c ---- */

/* Gives the rank a new node, unless a fault stops the open or a peer cannot remove the old one. */
void node_start(unsigned rank);
bool node_is_open(const struct node *node);
/* Whether the main thread may call the endpoint now. */
bool node_is_callable(const struct node *node);
/* Runs the close on a thread. */
void node_close(struct node *node, int drain_ms);
void node_kill(struct node *node);
/* Ends the process of a node that has closed. */
void node_exit(struct node *node);
/* Every callback goes between these. The first gives the node. */
struct node *callback_begin(void);
void callback_end(void);
void node_check_counters(struct node *node);
void act_progress(struct node *node);
void act_wait(struct node *node);
/* After a call that must end the sleep of a wait. */
void node_check_awake(const struct node *node, const char *call);
void act_wake(struct node *node);
void act_trywait(struct node *node);
void act_keep_polling(struct node *node);
void act_observe(struct node *node);
void act_block_in_callback(struct node *node);
void act_stall(struct node *node);
void act_close(struct node *node);
/* Polls through one period of the library's timers. */
void node_poll_for_a_tick(struct node *node);

/* ---- peer.c ---- */

/* The ranks that a rank talks to. Each of them talks to it too. */
unsigned neighbour_count(unsigned rank);
unsigned neighbour(unsigned rank, unsigned index);
/* The newest peer for this node, or for any of its rank, that has not been removed; or NULL. */
struct peer *peer_of_node(const struct node *node, const struct node *target);
struct peer *peer_of_rank(const struct node *node, unsigned rank);
struct peer *peer_of_id(const struct node *node, fabctx_peer id);
struct peer *peer_random(const struct node *node);
void peer_add(struct node *node, unsigned rank);
void peer_remove(struct peer *peer);
/* Whether its tagged messages must carry a number that was given out for it, and not its rank. */
bool peer_has_alias(const struct peer *peer);
/* Whether the library has a cause to take it for failed. */
bool peer_may_fail(const struct peer *peer);
/* Checks the source that the library has named for a message. */
void peer_check_source(const struct node *node, const struct message *message, fabctx_peer source);
fabctx_peer_failure peer_failed;
fabctx_peer_arrival peer_arrived;
void act_add_peer(struct node *node);
void act_remove_peer(struct node *node);
void act_replace_peer(struct node *node);

/* ---- history.c ---- */

bool history_has_channel(void);
/* Whether the node has ever removed a peer for the target. */
bool history_removed(const struct node *node, const struct node *target);
/* Whether one of the two may hold state, or get traffic, of another connection of their ranks. */
bool history_renewed(const struct node *one, const struct node *other);
/* Whether an error may have hit something on its way between the two. */
bool history_spoiled(const struct node *one, const struct node *other);
/* Whether a goodbye or a refusal may rightly have ended the channel of a peer that lives. */
bool history_may_end_channel(const struct peer *peer);
/* Whether a tagged message may lack the number by which its receiver now knows its sender. */
bool history_may_lack_alias(const struct node *sender, const struct node *receiver);

/* ---- limits.c ---- */

bool limit_takes_for_namesake(const struct message *message, const struct peer *named);
bool limit_fails_live_peer(const struct peer *peer);
bool limit_gives_peer_up(const struct peer *peer);
bool limit_loses_overdue(const struct op *op);
bool limit_replies_past_cap(const struct peer *peer);

/* ---- buffer.c ---- */

enum {
    BUFFER_PIECES = 1,
    BUFFER_DEVICE = 2
};

/* The first `len` bytes of the payload with this serial. They last until the next call. */
const char *payload_of(uint64_t serial, size_t len);
/* The low bits of the serial in a payload of at least ID_SIZE bytes. */
uint32_t payload_id(const void *bytes);
/* It may register the buffer. */
void buffer_create(struct node *node, struct buffer *buffer, size_t len, unsigned flags);
void buffer_write(const struct buffer *buffer, const char *bytes);
/* All its bytes, until the next call. */
const char *buffer_read(const struct buffer *buffer);
/* Whether nothing was written from `offset` on. */
bool buffer_untouched(const struct buffer *buffer, size_t offset);
void buffer_release_mem(struct buffer *buffer);
void buffer_destroy(struct node *node, struct buffer *buffer);
void act_fill_cache(struct node *node);
void cache_check_counters(const struct node *node);
void act_trim(struct node *node);

/* ---- op.c ---- */

struct op *op_create(struct node *node, const struct op_kind *kind, struct peer *peer);
/* Takes the result of the post, and returns whether it was accepted. Else `op` is freed. */
bool op_posted(struct op *op, int status);
/* Fails unless a post had a cause to give this result. */
void check_post(const struct node *node, const struct peer *to, uint64_t faults_before, int status);
/* Whether a status says that the operation never left. */
bool op_withdrawn(const struct op *op, int status);
void op_cancel(struct op *op);
void op_free(struct op *op);
void op_complete(struct fabctx_req *req, const struct fabctx_event *event);
void op_overdue(struct fabctx_req *req);
#define OP_CALLBACKS(name)                                                                         \
    {                                                                                              \
        name, .complete = op_complete, .overdue = op_overdue                                       \
    }
void act_cancel(struct node *node);
void act_cancel_in_backlog(struct node *node);
void act_post_twice(struct node *node);

/* ---- message.c ---- */

/* Enters a message on its way through `peer`, before its post. */
struct message *message_create(struct peer *peer, enum message_kind kind, uint64_t tag, size_t len);
void message_free(struct message *message);
bool message_may_be_lost(const struct message *message);

/* ---- tagged.c ---- */

/* A tag that no other message to this node has. */
uint64_t tagged_fresh_tag(struct node *receiver);
/* For an op that sends `op->message`: what its completion means for that. */
void tagged_send_ended(struct op *op, int status);
void tagged_send(struct peer *peer);
/* Returns whether it was accepted. */
bool tagged_inject(struct peer *peer);
/* A receive from anyone for this message, or for another with its tag. */
void tagged_receive(struct node *node, const struct message *message);
bool tagged_must_match(const struct op *receive, const struct message *message);
/* Whether it may have matched a message whose sender will never finish it. */
bool tagged_may_be_stuck(const struct op *receive);
/* With FABCTX_MATCH: whether it may have matched a long message whose sender is not added. A cancel
 * then ends both. */
bool tagged_may_await_stranger(const struct op *receive);
void act_send(struct node *node);
void act_receive(struct node *node);
void act_probe(struct node *node);
void act_inject(struct node *node);
void act_inject_many(struct node *node);

/* ---- am.c ---- */

void am_listen(struct node *node);
/* False for -EAGAIN. */
bool am_send(struct peer *peer, size_t len, enum reply reply);
struct fabctx_am_counters am_counters(const struct node *node);
void am_check_counters(struct node *node);
void act_am_send(struct node *node);
void act_am_flood(struct node *node);
void act_am_ask_much(struct node *node);
void act_am_flush(struct node *node);

/* ---- rma.c ---- */

/* For a notice that has arrived: its put must be there. */
void rma_check_notice(const struct message *message);
void rma_flush(struct node *node, struct peer *peer);
/* Gives up the keys and windows of a node that is no longer open. */
void rma_leave(struct node *node);
void act_open_window(struct node *node);
void act_revoke_window(struct node *node);
void act_release_key(struct node *node);
void act_put(struct node *node);
void act_put_notify(struct node *node);
void act_get(struct node *node);
void act_atomic(struct node *node);
void act_flush(struct node *node);
void act_put_and_flush(struct node *node);

/* A random item, or NULL if the list is empty. */
static inline struct fcx_link *random_link(const struct fcx_link *list)
{
    size_t count = 0;
    FCX_FOR_EACH (link, list)
        count++;
    struct fcx_link *link = count ? list->next : NULL;
    for (size_t skipped = count ? sim_below(count) : 0; skipped; skipped--)
        link = link->next;
    return link;
}

#endif
