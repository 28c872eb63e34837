/* The contract between the library and a back end.
 *
 *   struct fcx_backend    a family of providers    lists them, and opens fabrics
 *   struct fcx_fabric     one provider on one NIC  registers memory, and opens transports
 *   struct fcx_transport  one endpoint             adds peers, posts operations, and polls
 *
 * A back end allocates its fabrics, transports and registrations, each as a struct of its own that
 * begins with the one declared here. The library closes a fabric after all its transports.
 *
 * - The library serialises all calls on one transport. A back end never calls a user's callback.
 * - A failure is a negative errno. It is "described" if the back end has set its text through the
 *   service `fail`, which it must unless a comment here says otherwise.
 * - Of a request, a back end may write only `context`. It may use the request and the operation's
 *   buffers from the post until poll has reported it, or until `close` returns.
 * - Sends to one peer must be matched in the order of their posts. A back end need not queue for
 *   that: the library keeps refused work in order, and tries it again.
 * - A field or a slot that is left 0 means "no limit" or "not needed", unless it says otherwise.
 *
 * Of the library, a back end includes only this header, device.h and the stateless
 * core/{list,clock,compiler,readable}.h. All else comes through struct fcx_services. */
#ifndef FCX_TRANSPORT_H
#define FCX_TRANSPORT_H

#include "device.h"

#include <fabctx/log.h>
#include <fabctx/providers.h>
#include <fabctx/req.h>
#include <fabctx/rma.h>

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/uio.h>

/* The most bytes in a provider's own form of an address, and of a key. */
#define FCX_NATIVE_ADDRESS_MAX 3840
#define FCX_NATIVE_KEY_MAX 768
#define FCX_NAME_MAX 96
#define FCX_SKIPPED_MAX 768
/* The most pieces that the library puts in one operation. */
#define FCX_IOV_MAX 4
#define FCX_UNTAGGED_INJECT_MAX 64
/* Of `inject_with_word`. With FABCTX_MATCH, no tag has more bits than this either. */
#define FCX_WORD_BITS 56

/* With FABCTX_SOURCE, the top bits of a tag are its envelope: an unused one, and the sender's rank.
 */
#define FCX_ENVELOPE_BITS 25

/* An IP address and a port. Its family is 0 where there is none. */
union fcx_socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* What the service `presence` needs to find an endpoint on this host. */
struct fcx_local_endpoint {
    uint32_t pid; /* 0 if it is on another host, or unknown */
    uint32_t domain_id;
    uint16_t token_fd, token_serial;
};

enum fcx_presence {
    FCX_PRESENCE_UNKNOWN,
    FCX_PRESENT, /* it is open, though its process may be stopped */
    FCX_ABSENT   /* it is closed, or its process has ended */
};

/* ---- Operations ---- */

/* A post gives one of these, or a failure after which nothing is in flight:
 *
 *   -EAGAIN      no room now; not described
 *   -ECONNRESET  the peer is gone; it need not be described
 *   any other    described
 */
enum {
    FCX_POSTED = 0, /* poll will report it once */
    FCX_DONE = 1    /* finished, and needs no further progress here; never for a receive */
};

/* Laid out as struct fi_cq_tagged_entry, so that libfabric can fill an array of them. The library
 * does not read the scratch fields. */
struct fcx_completion {
    struct fabctx_req *req; /* in a successful one, NULL makes the library skip it */
    uint64_t scratch_flags;
    size_t len; /* receives: the message's length, which exceeds the buffer's if it overflowed */
    void *scratch_buf;
    uint64_t scratch_data;
    uint64_t tag; /* tagged receives: the sender's tag */
};

/* A range to register. */
struct fcx_region {
    void *addr;
    size_t len;
    unsigned access; /* FABCTX_MEM_REMOTE_* */
    bool revocable;  /* peers may still try its key after it is deregistered */
    bool on_device;
    const struct fcx_memory *memory; /* with `on_device`: the allocation that holds it */
    int dmabuf_fd;                   /* -1 to register by address */
    size_t dmabuf_offset;
};

/* A registration. */
struct fcx_mr {
    void *desc; /* the provider's memory descriptor */
    /* Not 0 if the back end can emulate remote access in software, for initiators in host memory.
     * The target then looks the registration up by this id, and fails a late access with -EACCES.
     * Such a back end must do so for a revocable key. */
    uint64_t region_id;
};

/* A peer's registration, as `key_import` has made it usable. */
struct fcx_rkey {
    uint64_t handle; /* the peer */
    uint64_t base;   /* the provider's address of offset 0 */
    uint64_t key;    /* this and `extra` are the back end's own */
    uint64_t extra[2];
    /* The library sets these two after `key_import`, to those of the peer's registration. */
    uint64_t region_id;
    bool revocable;
};

/* The words of an atomic. Of each, only the first `len` bytes count. They stay in place, and are
 * covered by the operation's registration, until it completes. */
struct fcx_atomic_words {
    union fcx_word {
        uint32_t u32;
        uint64_t u64;
    } operand, compare, result;
};

enum fcx_op_code {
    FCX_OP_SEND,
    FCX_OP_RECV,
    FCX_OP_SEND_UNTAGGED, /* FABCTX_AM: in order for each peer, and never seen by tagged receives */
    FCX_OP_RECV_UNTAGGED,
    FCX_OP_PUT,
    FCX_OP_GET,
    FCX_OP_ATOMIC, /* `buf` is a struct fcx_atomic_words, and `len` the width */
    FCX_OP_FLUSH   /* completes when the peer can see all puts and atomics that have completed */
};

/* A handle is the back end's name for a peer. It may be any value but this one. */
#define FCX_ANY_HANDLE UINT64_MAX

/* Any operation. The struct lasts only for the post; what it points to lasts until completion. */
struct fcx_op {
    enum fcx_op_code code;
    enum fabctx_atomic_op atomic;
    /* The peer. On a receive it is the only sender that can match, or FCX_ANY_HANDLE. The tag's
     * envelope says the same, so only a transport with `no_wildcards` needs to look. */
    uint64_t handle;
    uint64_t tag, ignore;
    void *buf;
    size_t len;
    const struct iovec *iov; /* in place of `buf` if `iov_count` is not 0; `len` is their sum */
    size_t iov_count;
    struct fcx_mr *mr; /* covers `buf`, or NULL */
    bool on_device;    /* `buf` is GPU memory; only with the fabric's `device_memory` */
    bool urgent;       /* a receive for the rest of a message that has matched, and that it fits */
    /* One-sided operations. A flush gets a copy of any key that the peer exported, perhaps
     * released since, so it may use only `handle` and `extra`. */
    const struct fcx_rkey *rkey;
    uint64_t offset;
};

/* ---- Transports ---- */

struct fcx_transport;

/* One peer of `peer_add_all`. */
struct fcx_native_peer {
    const void *address;
    size_t len;
    uint64_t handle; /* the result */
};

struct fcx_transport_ops {
    /* The fast paths: as `post`, for one host buffer with no registration. */
    int (*send)(struct fcx_transport *, uint64_t handle, uint64_t tag, const void *buf, size_t len,
                struct fabctx_req *);
    int (*recv)(struct fcx_transport *, uint64_t tag, uint64_t ignore, void *buf, size_t len,
                struct fabctx_req *);
    int (*put)(struct fcx_transport *, const struct fcx_rkey *, uint64_t offset, const void *buf,
               size_t len, struct fabctx_req *); /* with FABCTX_RMA */
    /* A tagged send that gives FCX_DONE or fails. It gets up to `max_inject` bytes. If that is 0,
     * it may be NULL, or give -EMSGSIZE, not described; the library then sends from a copy. */
    int (*inject)(struct fcx_transport *, uint64_t handle, uint64_t tag, const void *buf,
                  size_t len);
    int (*post)(struct fcx_transport *, const struct fcx_op *, struct fabctx_req *);

    /* Drives the provider, and returns how many successful completions it stored; 0 means that
     * none is waiting. A negative result is the status of the one failed operation in `out[0]`:
     *
     *   -ECANCELED   a receive, and only after `cancel`
     *   -EMSGSIZE    a receive whose buffer is full; `tag` is set
     *   -ECONNRESET  the connection is lost. With a NULL `req`, `tag` holds the peer's handle
     *   -EACCES      the target refused a key
     *   -EIO         anything else; described. With a NULL `req`, the transport has failed
     */
    int (*poll)(struct fcx_transport *, struct fcx_completion *out, int max);
    /* Called once at most for a receive, straight after poll gave 0. Poll reports the outcome,
     * which may still be a message. */
    void (*cancel)(struct fcx_transport *, struct fabctx_req *);
    /* 0 if it is safe to sleep on `fd`, else -EAGAIN, not described. NULL if there is never one. */
    int (*trywait)(struct fcx_transport *);

    /* Stores a peer's native address, and connects to nothing. */
    int (*peer_add)(struct fcx_transport *, const void *address, size_t len, uint64_t *handle);
    /* Called once for each add, when no operation names the peer and its keys are released. It
     * frees what the provider holds for the peer, but sends that have completed must still arrive.
     * Peers that are left at `close` get no call. */
    void (*peer_remove)(struct fcx_transport *, uint64_t handle);
    /* These two with FABCTX_RMA. `offset` is where the exported range starts in the peer's
     * registration. */
    int (*key_import)(struct fcx_transport *, uint64_t handle, const void *key, size_t len,
                      uint64_t offset, struct fcx_rkey *);
    void (*key_release)(struct fcx_transport *, struct fcx_rkey *);

    /* Frees the transport, even with operations in flight. The library completes those. */
    void (*close)(struct fcx_transport *);

    /* -- The rest may be NULL. Each serves some provider's need. -- */

    /* An untagged send of up to FCX_UNTAGGED_INJECT_MAX bytes to a peer that is connected. Returns
     * whether it has left. If not, nothing has happened, and the library posts it. */
    bool (*inject_untagged)(struct fcx_transport *, uint64_t handle, const void *buf, size_t len);
    /* With FABCTX_MATCH: the same, with a word that is not 0 and takes no room in the message. The
     * low FCX_WORD_BITS of each untagged receive's `tag` are then that word, or 0 if there was
     * none. */
    bool (*inject_with_word)(struct fcx_transport *, uint64_t handle, uint64_t word,
                             const void *buf, size_t len);
    /* With the fabric's `has_ports`: as `peer_add`, for the endpoint that listens there. It gives
     * -EAFNOSUPPORT if this transport cannot reach an address of that family. */
    int (*peer_add_socket)(struct fcx_transport *, const union fcx_socket_address *,
                           uint64_t *handle);
    /* As `peer_add` for each, in one call. After a failure the transport is only closed. */
    int (*peer_add_all)(struct fcx_transport *, struct fcx_native_peer *, size_t count);
    /* Comes before the add of a peer on this host whose process ids are not ours, as in another
     * container. It makes that safe, or refuses. */
    int (*peer_isolated)(struct fcx_transport *, const void *address, size_t len);
    /* With `check_before_connect`: whether the peer's endpoint is there to be connected to. */
    bool (*peer_exists)(struct fcx_transport *, uint64_t handle);
    /* The first post for a peer has been accepted. */
    void (*peer_connected)(struct fcx_transport *);
    /* While posts for a peer keep giving -EAGAIN, this tries its port, and never waits. It gives
     * -ECONNRESET if nothing listens there, -EAGAIN to be called again in a tick, and else 0. */
    int (*peer_check_port)(struct fcx_transport *, uint64_t handle);
    /* A local peer's endpoint is open, but posts for it keep giving -EAGAIN. True if it can never
     * be connected to, and false if it may only be busy. */
    bool (*peer_unreachable)(struct fcx_transport *, uint64_t handle);
    /* Comes before each `peer_failed`, `peer_disconnect` and `peer_remove`. */
    void (*peer_leaving)(struct fcx_transport *, uint64_t handle,
                         const struct fcx_local_endpoint *);
    /* The library has found that the peer cannot be reached. Poll should report what is pending for
     * it. */
    void (*peer_failed)(struct fcx_transport *, uint64_t handle);
    /* The peer has failed or been removed, and a tick later the provider still holds operations for
     * it. Makes the provider let go of their buffers if it can, so that poll reports them. The peer
     * may only be stopped, and may go on later. */
    void (*peer_disconnect)(struct fcx_transport *, uint64_t handle);
    /* For a provider that never reports operations for a peer which is closed or has ended. It is
     * called for each that is left a tick later, but not for receives. True means that the provider
     * will neither use the request and its buffers nor report it. */
    bool (*reclaim)(struct fcx_transport *, struct fabctx_req *);
    /* For `peer_disconnect`, where only the end that has opened a connection knows whose it is. The
     * first gives the port of our end, or 0, and the second takes that from the peer. */
    uint16_t (*source_port)(struct fcx_transport *, uint64_t handle);
    void (*peer_source_port)(struct fcx_transport *, uint64_t handle, uint16_t port);
    /* No one-sided operation is left for the peer. */
    void (*peer_idle)(struct fcx_transport *, uint64_t handle);
    /* The peer has failed or been removed with one-sided operations left, which may never end. */
    void (*peer_abandoned)(struct fcx_transport *, uint64_t handle);

    /* Comes about four times a second, while the caller makes progress or waits. */
    void (*tick)(struct fcx_transport *);
    /* A receive's completion had a length that exceeds its buffer by `excess`. */
    void (*overflowed)(struct fcx_transport *, size_t excess);
    /* After a long silence: -ENOBUFS if unmatched messages block the provider, and else 0. */
    int (*check_stall)(struct fcx_transport *, size_t posted_receives);
    /* A post that succeeds if some tagged message is unmatched. Else poll gives it -ENOMSG. */
    int (*peek)(struct fcx_transport *, struct fabctx_req *);
    /* While closing: whether bytes of completed sends are still waiting on this host. */
    bool (*has_unsent)(struct fcx_transport *);
};

struct fid_cq;
struct fid_ep;

/* Where a fast send, receive or poll is just one libfabric call, the library makes that call
 * itself. Going through `ops` would cost a third of all that fabctx adds. */
struct fcx_inline_calls {
    struct fid_ep *ep;   /* NULL if posts must go through `ops` */
    struct fid_cq *cq;   /* NULL if polls must; its entries are struct fcx_completion */
    size_t inject_limit; /* sends shorter than this are injected */
    struct iovec spill;  /* follows each receive's buffer, unless it is empty */
    /* The result of a post that the libfabric call `call` refused with `result`. */
    int (*refusal)(const struct fcx_transport *, const char *call, ssize_t result);
    /* The result of a poll whose read gave the error `result`, which is not -FI_EAGAIN. */
    int (*read_failure)(struct fcx_transport *, struct fcx_completion *out, ssize_t result);
};

/* A provider's variable on which all endpoints of a host must agree, or they corrupt each other's
 * long messages. The library refuses a local peer whose `value` differs. */
struct fcx_local_setting {
    const char *variable; /* NULL if the provider has none */
    uint16_t value;       /* it travels in the address */
    /* One more than the value by which the provider really works, which its build may fix. It
     * travels too, and decides between two ends that both state it. */
    uint8_t in_effect;
    bool defaulted; /* fabctx chose the value, so a program without fabctx has another */
};

/* The back end's words for the library's error texts. Each may be NULL, but a transport with `peek`
 * must have `receives_setting`. */
struct fcx_advice {
    /* The variables that raise `max_receives` and `max_sends`. Only with the second is it
     * reported as a stall that sends have reached their limit. */
    const char *receives_setting, *sends_setting;
    /* Each of these ends a text, and begins with its own punctuation. */
    const char *too_long;     /* another cure for a message above the receiver's `max_arrival` */
    const char *no_wildcards; /* another cure for a receive that `no_wildcards` forbids */
    const char *tag_width;    /* cause and cure where two peers' `lost_tag_bits` differ */
};

static inline const char *fcx_advice_text(const char *advice)
{
    return advice ? advice : "";
}

/* The fabric's `open` fills this in. */
struct fcx_transport {
    struct fcx_transport_ops ops;      /* by value: one load fewer, and open can pick variants */
    size_t max_inject;                 /* 0 if no length is sure to leave inside the call */
    size_t max_send_iov, max_recv_iov; /* pieces, 1 at least; the library copies longer lists */
    size_t max_receives, max_sends;    /* posted at a time */
    /* A send whose last piece starts later than this cannot be truncated, so the library copies
     * it into one piece. */
    size_t max_last_piece_offset;
    size_t max_eager; /* with `sends_setting`: sends up to this finish without being matched */
    /* With FABCTX_MATCH: a tagged message up to this length is faster in several packs, which copy
     * it twice more, than after a round trip that finds its receive. */
    size_t max_packed;
    /* Tagged messages travel in packs of at most this length, or 0 for any. A longer one is slower,
     * and may wait behind those for other peers. */
    size_t best_pack;
    bool truncation_copies_nothing; /* after -EMSGSIZE the buffer is untouched, and not full */
    /* Receives cannot ignore tag bits, except the envelope's. Those that name a sender go through
     * `post`. */
    bool no_wildcards;
    /* A first post for a peer that is gone would do harm. So before it, the library checks a local
     * peer's process, and asks `peer_exists`. On a `host_only` fabric it asks for every peer. */
    bool check_before_connect;
    /* The top bits of the fabric's `tag_bits` that this process turns out to lack, and the tags
     * that can be sent to a peer that lacks more of them. */
    uint8_t lost_tag_bits;
    uint64_t narrow_tag_mask;
    int fd; /* with FABCTX_SLEEP and `trywait`: readable when there is work, or -1 */
    bool receiving_at_close; /* the library sets it for `close` if data may still be arriving */
    struct fcx_inline_calls inline_calls;
    struct fcx_local_setting local_setting;
    struct fcx_advice advice;
    /* With the config's `listen`: the port that it got, and an address at which peers reach it. */
    union fcx_socket_address listening;
    size_t address_len;
    uint8_t address[FCX_NATIVE_ADDRESS_MAX]; /* what peers pass to `peer_add` */
};

struct fcx_transport_config {
    uint64_t features;
    uint64_t job;               /* an odd hash of the job's name, or 0 if it has none */
    int64_t connect_timeout_ms; /* negative for no limit */
    /* Only with the fabric's `has_ports`. Open gives -EADDRINUSE, -EADDRNOTAVAIL or -EACCES if it
     * cannot listen there. */
    union fcx_socket_address listen;
};

/* ---- Fabrics ---- */

struct fcx_fabric;

/* With FABCTX_THREADS these may be called from several threads, beside the transports' calls. */
struct fcx_fabric_ops {
    int (*open)(struct fcx_fabric *, const struct fcx_transport_config *, struct fcx_transport **);
    int (*mem_register)(struct fcx_fabric *, const struct fcx_region *, struct fcx_mr **);
    void (*mem_deregister)(struct fcx_fabric *, struct fcx_mr *);
    /* Writes at most FCX_NATIVE_KEY_MAX bytes, and returns how many. */
    int (*key_export)(struct fcx_fabric *, const struct fcx_mr *, void *key);
    void (*close)(struct fcx_fabric *);
    /* Whether users may call it by `provider`, which is not its own name. It may be NULL. */
    bool (*has_alias)(const struct fcx_fabric *, const char *provider);
};

/* The back end's `open` fills this in. */
struct fcx_fabric {
    const struct fcx_fabric_ops *ops;
    /* These four are for users to read, in fabctx_ep_query and in error texts. */
    char provider[FCX_NAME_MAX], nic[FCX_NAME_MAX], version[FCX_NAME_MAX];
    const char *medium;
    char wire[FCX_NAME_MAX];       /* equal between two endpoints exactly when they can talk */
    char skipped[FCX_SKIPPED_MAX]; /* the library's: the providers that failed before this one */
    unsigned tag_bits;  /* the low bits of a tag that reach the peer, with the features asked for */
    size_t max_message; /* never 0 */
    size_t max_arrival; /* a longer message could hang a receive that is too short for it */
    bool host_only;     /* its traffic cannot leave this host, so it also serves as the NIC "lo" */
    bool has_ports;     /* its transports can listen, and have `peer_add_socket` */
    bool local_mr;      /* every buffer must be registered */
    bool mr_on_endpoint; /* registrations belong to the fabric's only transport, and end with it */
    bool device_memory;  /* GPUDirect: it takes registered GPU memory */
    /* With `device_memory`: the provider cannot be told that memory is a GPU's. A library below it
     * finds that out for messages alone, and only if it has been started so. */
    bool detects_device_memory;
    bool needs_gpu_context; /* with `device_memory`: in each thread that calls it */
    bool waits_for_gpu;     /* even its host traffic may wait for the whole GPU */
    bool dmabuf;            /* it can register by dma-buf */
    const char *gpu_advice; /* as in struct fcx_advice: what else `device_memory` takes */
};

/* Among a fabric's features, beside FABCTX_DEVICE: use GPUDirect even where staging carries
 * messages faster. FABCTX_RMA implies it. */
#define FCX_FEATURE_GPUDIRECT (UINT64_C(1) << 62)

/* With FABCTX_MATCH among the features, each tagged receive is `urgent`. FABCTX_AM is then among
 * them too, and FABCTX_SOURCE is not. A fabric with FABCTX_DEVICE has FABCTX_AM, and serves
 * transports with and without FABCTX_MATCH. */
struct fcx_fabric_config {
    const char *provider; /* trimmed and in lower case; NULL for the best */
    const char *nic;      /* trimmed; NULL for the provider's choice */
    uint64_t features;
    /* These two are those of the first endpoint. */
    uint64_t job;
    union fcx_socket_address listen;
};

/* ---- Back ends ---- */

/* What the library does for a back end. A plug-in does not link against the library, which may be
 * static, so it reaches these only through the pointer that it is given. */
struct fcx_services {
    /* Sets fabctx_last_error, and returns `status`. */
    int (*fail)(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
    /* Writes a line of the user's log, at one of the levels FABCTX_LOG_*. */
    void (*log)(int level, const char *format, ...) __attribute__((format(printf, 2, 3)));
    /* setenv, with a line in the log if it changes the environment. */
    int (*set_variable)(const char *variable, const char *value, bool overwrite);
    /* Reads a variable such as "4k" into `*value`, which it leaves alone if that is unset. */
    int (*setting_size)(const char *variable, size_t *value);
    /* Whether a context that the provider reports is a request, and not the provider's own. */
    bool (*is_request)(const struct fabctx_req *);
    /* For a request in flight: whether it is a receive that the library wants cancelled. */
    bool (*is_cancelling)(const struct fabctx_req *);

    /* Equal in two processes exactly when their process ids mean the same. 0 if it is unknown. */
    uint64_t (*host_id)(void);
    /* True only if the process has certainly ended. */
    bool (*process_ended)(uint32_t pid);
    enum fcx_presence (*presence)(const struct fcx_local_endpoint *);
    /* The `linked_part` of the provider's entry in fcx_backends. */
    const void *(*linked_part)(const char *provider);
    /* Writes the names of the installed plug-ins, as "a, b", for an error text. */
    void (*name_plugins)(char *names, size_t size);
};

/* Code that is linked into the library may use them directly. */
extern const struct fcx_services fcx_services;

/* Plug-ins are built with their library, and refused if this differs. */
#define FCX_PLUGIN_ABI 7
#define FCX_PLUGIN_ENTRY "fabctx_plugin"
#define FCX_PLUGIN_EXPORT __attribute__((visibility("default")))

struct fcx_backend {
    unsigned abi; /* FCX_PLUGIN_ABI */
    /* -ENODEV if there is no such provider or NIC, and -EOPNOTSUPP if it lacks a feature. */
    int (*open)(const struct fcx_services *, const struct fcx_fabric_config *,
                struct fcx_fabric **);
    /* Visits each NIC of `provider`, or of all if that is NULL, with every string set. For a
     * provider that is not usable it calls `fail` with the reason, and then visits it with
     * `missing` set. The library adds the reason, the features that it provides itself, and its own
     * `max_inject`. */
    int (*list)(const struct fcx_services *, const char *provider, fabctx_provider_visitor *,
                void *arg);
    /* Only for a built-in FCX_OTHER_PROVIDERS, and may be NULL. When the user names no provider,
     * it gives the next one to try, or NULL after the last. `*position` starts at 0. */
    const char *(*next_default)(const struct fcx_fabric_config *, size_t *position);
};

/* The entry for each name that no other entry has, and for a user who names no provider. */
#define FCX_OTHER_PROVIDERS ""

struct fcx_backend_entry {
    const char *provider; /* in lower case */
    /* How the names of its libraries' variables begin, for the log. It is NULL, or ends with that.
     */
    const char *const *variable_prefixes;
    /* NULL for a plug-in: a file libfabctx-PROVIDER.so that exports a `const struct fcx_backend`
     * named FCX_PLUGIN_ENTRY. The other fields are for plug-ins. */
    const struct fcx_backend *built_in;
    const char *packages; /* what it needs to be built and to run */
    /* Whether a handler that loading installs for this signal may stay. NULL means never. */
    bool (*may_take_signal)(int number);
    /* A part of the back end that is linked into libfabctx, because it holds state that a built-in
     * back end shares. Only the plug-in knows its type. */
    const void *linked_part;
};

/* In providers/backends.c, which holds nothing else, so that a test that links the static library
 * can define its own list. It ends with an entry of zeros. */
extern const struct fcx_backend_entry fcx_backends[];

#endif
