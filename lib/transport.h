/* What a back end implements. Of the library it includes only this header, device.h,
 * psm_host.h, and the stateless core/{list,clock,compiler,quirks,sockets}.h. It never calls a
 * user's callback, and the library serialises all calls on one transport. */
#ifndef FCX_TRANSPORT_H
#define FCX_TRANSPORT_H

#include <fabctx/providers.h>
#include <fabctx/req.h>
#include <fabctx/rma.h>

#include <stdbool.h>
#include <sys/uio.h>

/* Plug-ins are built with their library, and refused if this differs. */
#define FCX_PLUGIN_ABI 3
#define FCX_PLUGIN_ENTRY "fabctx_plugin"
#define FCX_PLUGIN_EXPORT __attribute__((visibility("default")))

#define FCX_NATIVE_ADDRESS_MAX 3840
#define FCX_NATIVE_KEY_MAX 768
#define FCX_NAME_MAX 96
#define FCX_SKIPPED_MAX 768
#define FCX_IOV_MAX 4

/* With FABCTX_SOURCE or FABCTX_DEVICE the top bits of a tag are its envelope: the sender's rank,
 * and above it the mark of a message that stands for a staged transfer. */
#define FCX_ENVELOPE_BITS 25

/* A post gives one of these, -EAGAIN (no room now; nothing happened), -ECONNRESET (the peer is
 * gone), or another error, which it has described through `fail`. */
enum {
    FCX_POSTED = 0, /* poll will report it once */
    FCX_DONE = 1    /* finished, and needs no further progress here; never for a receive */
};

/* Laid out as struct fi_cq_tagged_entry, so that libfabric fills an array of them directly. */
struct fcx_completion {
    struct fabctx_req *req;
    uint64_t scratch_flags;
    size_t len; /* receives: the bytes that arrived, which exceed the buffer if it overflowed */
    void *scratch_buf;
    uint64_t scratch_data;
    uint64_t tag; /* tagged receives */
};

/* A range to register. */
struct fcx_region {
    void *addr;
    size_t len;
    unsigned access; /* FABCTX_MEM_REMOTE_* */
    bool revocable;  /* peers may still use its key after it is deregistered */
    bool on_device;
    int device;    /* its ordinal */
    int dmabuf_fd; /* -1 to register by address */
    size_t dmabuf_offset;
};

/* A back end's registration begins with this. */
struct fcx_mr {
    void *desc;
    /* Not 0 if the back end can carry remote access from host memory out at the owner, which fails
     * a late one with -EACCES. It does so for a revocable key. Peers find it in struct fcx_rkey. */
    uint64_t ticket;
};

/* A peer's registration, made usable by key_import. */
struct fcx_rkey {
    uint64_t handle; /* the peer */
    uint64_t base;   /* the provider's address of offset 0 */
    uint64_t key;    /* the rest is the back end's */
    uint64_t extra[2];
    uint64_t ticket; /* the registration's; the library sets these two after key_import */
    bool revocable;
};

/* The words of an atomic, of which the first `len` bytes each count. They stay in place, and are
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

#define FCX_ANY_HANDLE UINT64_MAX

/* Any operation. The struct lasts only for the post; what it points to lasts until completion. */
struct fcx_op {
    enum fcx_op_code code;
    enum fabctx_atomic_op atomic;
    uint64_t handle; /* the peer; on a receive, the only sender that can match, or FCX_ANY_HANDLE */
    uint64_t tag, ignore;
    void *buf;
    size_t len;
    const struct iovec *iov; /* in place of `buf` if `iov_count` is not 0; `len` is their sum */
    size_t iov_count;
    struct fcx_mr *mr; /* covers `buf`, or NULL */
    bool on_device;    /* `buf` is GPU memory; only with the fabric's `device_memory` */
    bool urgent;       /* for the library: a receive that finishes a message which has matched */
    /* One-sided operations. A flush gets a copy of any key that the peer exported, perhaps
     * released since, so it may use only `handle` and `extra`. */
    const struct fcx_rkey *rkey;
    uint64_t offset;
};

struct fcx_native_peer {
    const void *address;
    size_t len;
    uint64_t handle; /* the result */
};

struct fcx_transport;
struct fid_cq;
struct fid_ep;

struct fcx_transport_ops {
    /* The hot paths, for unregistered host buffers. */
    int (*send)(struct fcx_transport *, uint64_t handle, uint64_t tag, const void *buf, size_t len,
                struct fabctx_req *);
    int (*recv)(struct fcx_transport *, uint64_t tag, uint64_t ignore, void *buf, size_t len,
                struct fabctx_req *);
    int (*put)(struct fcx_transport *, const struct fcx_rkey *, uint64_t offset, const void *buf,
               size_t len, struct fabctx_req *);
    /* Gives FCX_DONE on success. Called only up to `max_inject`, and never if that is 0. */
    int (*inject)(struct fcx_transport *, uint64_t handle, uint64_t tag, const void *buf,
                  size_t len);
    int (*post)(struct fcx_transport *, const struct fcx_op *, struct fabctx_req *);

    /* Drives the provider, and returns how many successful completions it stored; 0 means that
     * none is waiting. A negative result is the status of the one failed operation in `out[0]`:
     * -ECANCELED, -EMSGSIZE (the buffer is full, and `tag` is set), -ECONNRESET, -EACCES or -EIO.
     * If its `req` is NULL, -ECONNRESET means that the peer whose handle is in `tag` has failed,
     * and -EIO that the transport has. -EIO is described through `fail`. */
    int (*poll)(struct fcx_transport *, struct fcx_completion *out, int max);
    /* Called once at most, on a receive, straight after poll gave 0. Poll reports the outcome. */
    void (*cancel)(struct fcx_transport *, struct fabctx_req *);
    /* 0 if it is safe to sleep on `fd`, else -EAGAIN. Called only if there is an `fd`. */
    int (*trywait)(struct fcx_transport *);

    /* Records the address, and connects to nothing. */
    int (*peer_add)(struct fcx_transport *, const void *address, size_t len, uint64_t *handle);
    /* Called once for each add, when no operation names the peer and its keys are released. */
    void (*peer_remove)(struct fcx_transport *, uint64_t handle);
    /* `offset` is where the exported range starts in the peer's registration. */
    int (*key_import)(struct fcx_transport *, uint64_t handle, const void *key, size_t len,
                      uint64_t offset, struct fcx_rkey *);
    void (*key_release)(struct fcx_transport *, struct fcx_rkey *);

    /* Frees the transport. Afterwards the provider touches no record and no buffer. */
    void (*close)(struct fcx_transport *);

    /* The rest may be NULL. */
    /* As `peer_add` for each, at once. After a failure the transport is only closed. */
    int (*peer_add_all)(struct fcx_transport *, struct fcx_native_peer *, size_t count);
    /* Comes before the add of a peer on this host whose process ids are not ours, as in another
     * container. It makes that safe, or refuses. */
    int (*peer_isolated)(struct fcx_transport *, const void *address, size_t len);
    /* Without `max_inject`: as `inject`, but -EMSGSIZE, not described, asks for a copy instead. */
    int (*try_inject)(struct fcx_transport *, uint64_t handle, uint64_t tag, const void *buf,
                      size_t len);
    /* The peer is known to have failed. Poll should report what is pending for it. */
    void (*peer_failed)(struct fcx_transport *, uint64_t handle);
    /* No one-sided operation is left for the peer. */
    void (*peer_idle)(struct fcx_transport *, uint64_t handle);
    /* The peer has failed or been removed while some were left, which may never end. */
    void (*peer_abandoned)(struct fcx_transport *, uint64_t handle);
    /* For providers that crash on a peer that is gone. Before the first send to a peer on this
     * host, the library checks its process, and then asks this. */
    bool (*peer_exists)(struct fcx_transport *, uint64_t handle);
    /* For a local peer whose endpoint is open: true if it cannot be connected to all the same. */
    bool (*peer_unreachable)(struct fcx_transport *, uint64_t handle);
    /* A receive's completion had a length that exceeds its buffer by `excess`. */
    void (*overflowed)(struct fcx_transport *, size_t excess);
    /* During a long silence: -ENOBUFS, described, if unmatched messages block the provider. */
    int (*check_stall)(struct fcx_transport *, size_t posted_receives);
    /* A post that succeeds if a tagged message is unmatched, and else ends with -ENOMSG. */
    int (*peek)(struct fcx_transport *, struct fabctx_req *);
    /* While closing: whether bytes of completed sends are still waiting on this host. */
    bool (*has_unsent)(struct fcx_transport *);
};

/* Where a hot send, receive or poll is no more than one libfabric call, the library makes that call
 * itself. Going through the vtable would cost a third of all that it adds. */
struct fcx_inline_calls {
    struct fid_ep *ep;   /* NULL if the vtable must be used */
    struct fid_cq *cq;   /* with `ep`: it fills completions directly */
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
    bool defaulted;       /* fabctx chose the value, so a program without fabctx has another */
};

/* The back end's words for the library's error texts. Each may be NULL. */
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

/* A back end's endpoint begins with this, filled in by `open`. */
struct fcx_transport {
    struct fcx_transport_ops ops; /* by value: one load fewer, and open can pick variants */
    size_t max_inject;            /* 0 makes the library copy and send instead */
    size_t max_send_iov, max_recv_iov;
    /* These four are 0 for no limit. */
    size_t max_receives, max_sends; /* posted at a time */
    size_t max_last_piece_offset;   /* a list whose last piece starts later cannot be truncated */
    size_t max_unmatched;           /* until a longer send has matched, no later one completes */
    bool truncation_copies_nothing; /* after -EMSGSIZE the buffer is untouched, not full */
    /* Receives cannot ignore tag bits, except the envelope's. Those that name a sender go through
     * `post`. */
    bool no_wildcards;
    uint8_t lost_tag_bits; /* the top ones of the fabric's `tag_bits` that this process lacks */
    int fd; /* with FABCTX_SLEEP: readable when there is work, or -1 if none can be trusted */
    bool receiving_at_close; /* set by the library: data may be arriving for some operation */
    struct fcx_inline_calls inline_calls;
    uint64_t narrow_tag_mask;
    struct fcx_local_setting local_setting;
    struct fcx_advice advice;
    size_t address_len;
    uint8_t address[FCX_NATIVE_ADDRESS_MAX];
};

struct fcx_transport_config {
    uint64_t features;
    uint64_t job;               /* a hash of the job's name, or 0 if it has none */
    int64_t connect_timeout_ms; /* negative for no limit */
};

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

/* A back end's domain: one provider on one NIC. It begins with this, filled in by `open`. */
struct fcx_fabric {
    const struct fcx_fabric_ops *ops;
    char provider[FCX_NAME_MAX], nic[FCX_NAME_MAX], version[FCX_NAME_MAX];
    char wire[FCX_NAME_MAX];       /* equal between two endpoints exactly when they can talk */
    char skipped[FCX_SKIPPED_MAX]; /* the library's: the providers that failed before this one */
    const char *medium;
    unsigned tag_bits; /* the low bits of a tag that reach the peer, with the features asked for */
    size_t max_message;
    size_t max_arrival;  /* if not 0, a longer message could hang a receive that is too short */
    bool host_only;      /* its traffic cannot leave this host */
    bool local_mr;       /* every buffer must be registered */
    bool mr_on_endpoint; /* registrations belong to the fabric's only transport, and end with it */
    bool device_memory;  /* it takes registered GPU memory directly */
    bool waits_for_gpu;  /* even its host traffic may wait for the whole GPU */
    bool dmabuf;         /* it can register by dma-buf */
};

/* The library's services. A plug-in does not link against the library, which may be static. */
struct fcx_services {
    /* Sets fabctx_last_error, and returns `status`. */
    int (*fail)(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
    int (*setting_size)(const char *variable, size_t *value);
    /* Whether a context that the provider reports is a request, and not the provider's own. */
    bool (*is_request)(const struct fabctx_req *);
    /* For a request in flight: whether it is a receive that the library wants cancelled. */
    bool (*is_cancelling)(const struct fabctx_req *);
    /* Equal in two processes exactly when their process ids mean the same. 0 if it is unknown. */
    uint64_t (*host_id)(void);
    /* True only if the process has certainly ended. */
    bool (*process_ended)(uint32_t pid);
    /* The `resident` of the provider's entry in fcx_backends. */
    const void *(*resident)(const char *provider);
    /* Writes the names of the installed plug-ins, as "a, b", for an error text. */
    void (*name_plugins)(char *names, size_t size);
};

/* Code that is linked into the library may use them directly. */
extern const struct fcx_services fcx_services;

/* Among a fabric's features, beside FABCTX_DEVICE: take GPU memory directly even where staging
 * carries messages faster. FABCTX_RMA implies it. */
#define FCX_FEATURE_DIRECT (UINT64_C(1) << 62)

struct fcx_fabric_config {
    const char *provider; /* trimmed and in lower case; NULL for the best */
    const char *nic;      /* trimmed; NULL for the provider's choice */
    uint64_t features;
    uint64_t job; /* that of the first endpoint */
};

struct fcx_backend {
    unsigned abi; /* FCX_PLUGIN_ABI */
    int (*open)(const struct fcx_services *, const struct fcx_fabric_config *,
                struct fcx_fabric **);
    /* Visits each NIC of `provider`, or of all if NULL; a missing one straight after `fail`. The
     * library adds the features that it provides itself, and its own `max_inject`. */
    int (*list)(const struct fcx_services *, const char *provider, fabctx_provider_visitor *,
                void *arg);
    /* Only for a built-in FCX_OTHER_PROVIDERS, and may be NULL. When the user names no provider, it
     * gives the next one to try, or NULL after the last. `*position` starts at 0. */
    const char *(*next_default)(const struct fcx_fabric_config *, size_t *position);
};

/* The entry for each name that no other entry has, and for a user who names no provider. */
#define FCX_OTHER_PROVIDERS ""

struct fcx_backend_entry {
    const char *provider; /* in lower case */
    /* NULL for a plug-in: a file libfabctx-PROVIDER.so that exports a `const struct fcx_backend`
     * named FCX_PLUGIN_ENTRY. The other fields are for plug-ins. */
    const struct fcx_backend *built_in;
    const char *packages;                       /* what it needs to be built and to run */
    void *(*load)(const char *path, int flags); /* in place of dlopen, or NULL */
    /* A part of the back end that is linked into libfabctx, because it holds state that a built-in
     * back end shares. Only the plug-in knows its type. */
    const void *resident;
};

/* In providers/backends.c, which holds nothing else, so that a test that links the static library
 * can define its own list. It ends with an entry of zeros. */
extern const struct fcx_backend_entry fcx_backends[];

#endif
