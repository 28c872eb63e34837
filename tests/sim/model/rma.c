/* One-sided operations: their data, what a flush and a notice promise, and revoked keys.
 *
 * They are not ordered among themselves, so a window is cut into cells, and an operation has its
 * cell to itself until its effect is certain. A free cell then equals its shadow. A cell whose
 * operation has failed half-way is never freed. */
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

#define CELLS 8
/* A window may start this far into a larger registration. */
#define MARGIN 64
#define WINDOWS_MAX 2
#define REMOTE_ACCESS (FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE)

struct window {
    struct fcx_link link;
    struct node *owner;
    char *memory; /* NULL once it is released */
    size_t cell_size;
    struct fabctx_mem *mem;
    bool revocable;
    unsigned users[CELLS];
    size_t key_len;
    uint8_t key[FABCTX_KEY_MAX];
    char shadow[];
};

struct key {
    struct fcx_link link;
    struct window *window;
    struct peer *peer;
    struct fabctx_remote *remote;
};

/* A put that has completed, and that no flush has covered yet. */
struct write {
    struct fcx_link link;
    uint64_t serial;
    struct peer *peer;
    struct place place;
};

static const struct op_kind flush_kind;

/* ---- Windows and keys ---- */

static void release_window(struct window *window)
{
    struct node *owner = window->owner;
    if (owner->state != NODE_KILLED)
        fabctx_mem_release(window->mem);
    /* Once the endpoint is closed, the last registration takes the domain with it. */
    if (owner->state == NODE_OPEN)
        fabctx_mem_invalidate(owner->domain, window->memory - MARGIN,
                              MARGIN + CELLS * window->cell_size);
    free(window->memory - MARGIN);
    window->memory = NULL;
    fcx_list_remove(&window->link);
}

void act_open_window(struct node *node)
{
    size_t count = 0;
    FCX_FOR_EACH (link, &node->windows)
        count++;
    if (count == WINDOWS_MAX || node->state != NODE_OPEN)
        return;
    size_t cell_size = (size_t)SIM_PICK(64, 64, 512, 5000), len = CELLS * cell_size;
    struct window *window = world_keep(sizeof(*window) + len);
    window->owner = node;
    window->memory = (char *)sim_new(MARGIN + len) + MARGIN;
    window->cell_size = cell_size;
    window->revocable = sim_one_in(3);
    window->key_len = sizeof(window->key);
    fcx_list_append(&node->windows, &window->link);

    uint64_t faults = node->process->faults;
    struct fabctx_mem *larger = NULL;
    if (sim_one_in(3))
        fabctx_mem_register(node->domain, window->memory - MARGIN, MARGIN + len, REMOTE_ACCESS,
                            &larger);
    int status = fabctx_mem_register(node->domain, window->memory, len,
                                     REMOTE_ACCESS | (window->revocable ? FABCTX_MEM_UNCACHED : 0),
                                     &window->mem);
    fabctx_mem_release(larger);
    if (!status)
        status = fabctx_mem_export(window->mem, window->key, &window->key_len);
    SIM_LOG("open a window%s: %d", window->revocable ? " that can be revoked" : "", status);
    check_post(node, NULL, faults, status);
    if (status)
        release_window(window);
}

void act_revoke_window(struct node *node)
{
    struct fcx_link *link = random_link(&node->windows);
    if (link && ITEM_AT(link, struct window)->revocable) {
        SIM_REACHED("a window is revoked");
        release_window(ITEM_AT(link, struct window));
    }
}

static void release_key(struct key *key)
{
    if (key->peer->node->state != NODE_KILLED)
        fabctx_remote_release(key->remote);
    fcx_list_remove(&key->link);
    free(key);
}

void act_release_key(struct node *node)
{
    struct fcx_link *link = random_link(&node->keys);
    if (link)
        release_key(ITEM_AT(link, struct key));
}

static struct key *import_key(struct node *node)
{
    struct peer *peer = peer_random(node);
    struct fcx_link *link = peer ? random_link(&peer->target->windows) : NULL;
    if (!link)
        return NULL;
    struct window *window = ITEM_AT(link, struct window);
    struct fabctx_remote *remote;
    uint64_t faults = node->process->faults;
    int status = fabctx_remote_import(node->ep, peer->id, window->key, window->key_len, &remote);
    SIM_LOG("import a key of p%u: %d", peer->target->process->index, status);
    check_post(node, peer, faults, status);
    if (status)
        return NULL;
    SIM_CHECK(fabctx_remote_size(remote) == CELLS * window->cell_size, "a key has the wrong size");
    struct key *key = sim_new(sizeof(*key));
    *key = (struct key){.window = window, .peer = peer, .remote = remote};
    fcx_list_append(&node->keys, &key->link);
    return key;
}

void rma_leave(struct node *node)
{
    FCX_FOR_EACH (link, &node->keys)
        release_key(ITEM_AT(link, struct key));
    FCX_FOR_EACH (link, &node->windows)
        release_window(ITEM_AT(link, struct window));
    FCX_FOR_EACH (link, &node->unflushed)
        free(ITEM_AT(link, struct write));
    fcx_list_init(&node->unflushed);
}

/* ---- What all operations on a cell share ---- */

static char *shadow_of(const struct place *place)
{
    return place->window->shadow + place->offset;
}

/* Once the memory is released its cells are shared, and a get may still need what they held. */
static void update_shadow(const struct place *place, const void *bytes)
{
    if (place->window->memory)
        memcpy(shadow_of(place), bytes, place->len);
}

static void check_and_free_cell(const struct place *place, uint64_t serial)
{
    const struct window *window = place->window;
    size_t start = place->cell * window->cell_size;
    SIM_CHECK(!window->memory ||
                  memcmp(window->memory + start, window->shadow + start, window->cell_size) == 0,
              "after #%" PRIu64 " the target's memory has the wrong bytes", serial);
    place->window->users[place->cell]--;
}

static bool explains_access(const struct op *op, int status)
{
    return status == -EACCES && op->place.window->revocable && !op->place.window->memory;
}

/* Returns whether the operation has been carried out. */
static bool check_access(const struct op *op, const struct fabctx_event *event)
{
    SIM_CHECK(event->status || event->len == op->place.len, "#%" PRIu64 " reports %zu bytes",
              op->serial, event->len);
    SIM_CHECK(event->status || !op->late, "#%" PRIu64 " succeeds on memory that was released",
              op->serial);
    if (event->status == -EACCES)
        SIM_REACHED("an operation finds its key revoked");
    FCX_FOR_EACH (link, &op->node->ops) {
        struct op *flush = ITEM_AT(link, struct op);
        if (event->status && flush->kind == &flush_kind && flush->serial > op->serial)
            flush->inherited |= UINT64_C(1) << -event->status % 64;
    }
    if (op_withdrawn(op, event->status))
        check_and_free_cell(&op->place, op->serial);
    return !event->status;
}

/* An op with a free cell of some window, or NULL. `width` is 0 for any length. */
static struct op *prepare(struct node *node, const struct op_kind *kind, size_t width,
                          struct fabctx_remote **remote)
{
    struct fcx_link *link = sim_one_in(8) ? NULL : random_link(&node->keys);
    struct key *key = link ? ITEM_AT(link, struct key) : import_key(node);
    if (!key)
        return NULL;
    struct window *window = key->window;
    struct place place = {.window = window, .cell = (unsigned)sim_below(CELLS)};
    if (window->users[place.cell] && window->memory)
        return NULL;
    place.len = width || sim_one_in(16) ? width : sim_below(window->cell_size + 1);
    place.offset = sim_below(window->cell_size - place.len + 1);
    place.offset += place.cell * window->cell_size - (width ? place.offset % width : 0);

    struct op *op = op_create(node, kind, key->peer);
    op->place = place;
    op->late = window->revocable && !window->memory && place.len;
    if (!width)
        buffer_create(node, &op->buffer, place.len,
                      world.features & FABCTX_DEVICE && sim_one_in(2) ? BUFFER_DEVICE : 0);
    *remote = key->remote;
    return op;
}

static void finish_post(struct op *op, int status, unsigned users)
{
    if (op_posted(op, status))
        op->place.window->users[op->place.cell] += users;
}

/* ---- Puts ---- */

static void check_put(struct op *op, const struct fabctx_event *event)
{
    if (!check_access(op, event))
        return;
    update_shadow(&op->place, buffer_read(&op->buffer));
    struct write *write = sim_new(sizeof(*write));
    *write = (struct write){.serial = op->serial, .peer = op->peer, .place = op->place};
    fcx_list_append(&op->node->unflushed, &write->link);
}

void act_put(struct node *node)
{
    static const struct op_kind kind = {OP_CALLBACKS("put"), false, check_put, explains_access};
    struct fabctx_remote *remote;
    struct op *op = prepare(node, &kind, 0, &remote);
    if (!op)
        return;
    buffer_write(&op->buffer, payload_of(op->serial, op->place.len));
    finish_post(op,
                fabctx_put(node->ep, remote, op->place.offset, op->buffer.pieces[0].iov_base,
                           op->place.len, op->buffer.mem, &op->req),
                1);
}

static void check_put_notify(struct op *op, const struct fabctx_event *event)
{
    SIM_CHECK(op->message || !op_withdrawn(op, event->status),
              "the notice of #%" PRIu64 " was received, and then cancelled", op->serial);
    if (op_withdrawn(op, event->status))
        op->place.window->users[op->place.cell]--;
    tagged_send_ended(op, event->status);
    if (!check_access(op, event))
        return;
    update_shadow(&op->place, buffer_read(&op->buffer));
    check_and_free_cell(&op->place, op->serial);
}

void rma_check_notice(const struct message *message)
{
    const struct place *place = &message->place;
    const char *memory = place->window->memory;
    SIM_REACHED("a notice arrives");
    SIM_CHECK(!memory || memcmp(memory + place->offset, payload_of(message->serial, place->len),
                                place->len) == 0,
              "notice %" PRIu64 " has overtaken its put", message->serial);
    place->window->users[place->cell]--;
}

void act_put_notify(struct node *node)
{
    static const struct op_kind kind = {OP_CALLBACKS("put with a notice"), false, check_put_notify,
                                        explains_access};
    struct fabctx_remote *remote;
    struct op *op = prepare(node, &kind, 0, &remote);
    if (!op)
        return;
    uint64_t tag = tagged_fresh_tag(op->peer->target);
    op->message = message_create(op->peer, MESSAGE_NOTICE, tag, 0);
    op->message->send = op;
    op->message->place = op->place;
    buffer_write(&op->buffer, payload_of(op->message->serial, op->place.len));
    /* The op and its notice each hold the cell. */
    finish_post(op,
                fabctx_put_notify(node->ep, remote, op->place.offset, op->buffer.pieces[0].iov_base,
                                  op->place.len, op->buffer.mem, tag, &op->req),
                2);
}

/* ---- Gets and atomics ---- */

static void check_get(struct op *op, const struct fabctx_event *event)
{
    if (!check_access(op, event))
        return;
    SIM_CHECK(!op->fetches ||
                  memcmp(buffer_read(&op->buffer), shadow_of(&op->place), op->place.len) == 0,
              "the get #%" PRIu64 " has the wrong bytes", op->serial);
    check_and_free_cell(&op->place, op->serial);
}

void act_get(struct node *node)
{
    static const struct op_kind kind = {OP_CALLBACKS("get"), false, check_get, explains_access};
    struct fabctx_remote *remote;
    struct op *op = prepare(node, &kind, 0, &remote);
    if (!op)
        return;
    op->fetches = op->place.window->memory != NULL;
    finish_post(op,
                fabctx_get(node->ep, remote, op->place.offset, op->buffer.pieces[0].iov_base,
                           op->place.len, op->buffer.mem, &op->req),
                1);
}

static void check_atomic(struct op *op, const struct fabctx_event *event)
{
    if (!check_access(op, event))
        return;
    /* One that overlaps the release may have reached only scratch memory. */
    SIM_CHECK(!op->fetches || !op->place.window->memory ||
                  memcmp(&op->result, &op->old, op->place.len) == 0,
              "the atomic #%" PRIu64 " has the wrong old value", op->serial);
    update_shadow(&op->place, &op->updated);
    check_and_free_cell(&op->place, op->serial);
}

static union word word_of(uint64_t value, size_t width)
{
    return width == sizeof(uint64_t) ? (union word){.u64 = value}
                                     : (union word){.u32 = (uint32_t)value};
}

void act_atomic(struct node *node)
{
    static const struct op_kind kind = {OP_CALLBACKS("atomic"), false, check_atomic,
                                        explains_access};
    struct fabctx_remote *remote;
    bool wide = sim_one_in(2);
    size_t width = wide ? sizeof(uint64_t) : sizeof(uint32_t);
    struct op *op = prepare(node, &kind, width, &remote);
    if (!op)
        return;
    memcpy(&op->old, shadow_of(&op->place), width);
    enum fabctx_atomic_op what = (enum fabctx_atomic_op)sim_below(FABCTX_COMPARE_SWAP + 1);
    uint64_t old = wide ? op->old.u64 : op->old.u32, operand = sim_random();
    uint64_t compare = old + sim_below(2), updated = operand;
    if (what == FABCTX_ADD || what == FABCTX_FETCH_ADD)
        updated = old + operand;
    else if (what == FABCTX_COMPARE_SWAP && compare != old)
        updated = old;
    op->updated = word_of(updated, width);
    op->fetches = what != FABCTX_ADD;
    size_t offset = op->place.offset;
    finish_post(op,
                wide ? fabctx_atomic64(node->ep, remote, offset, what, operand, compare,
                                       &op->result.u64, &op->req)
                     : fabctx_atomic32(node->ep, remote, offset, what, (uint32_t)operand,
                                       (uint32_t)compare, &op->result.u32, &op->req),
                1);
}

/* ---- Flushes ---- */

static bool covers(const struct op *flush, const struct peer *peer, uint64_t serial)
{
    return serial < flush->serial && !peer->removed && (!flush->peer || flush->peer == peer);
}

static void check_flush(struct op *op, const struct fabctx_event *event)
{
    if (event->status == -EIO && node_is_open(op->node) && !world.calm &&
        !(op->peer && op->peer->removed)) {
        SIM_REACHED("a flush that has failed is tried again");
        rma_flush(op->node, op->peer);
    }
    if (event->status)
        return;
    FCX_FOR_EACH (link, &op->node->ops) {
        const struct op *earlier = ITEM_AT(link, struct op);
        SIM_CHECK(!earlier->place.window || !covers(op, earlier->peer, earlier->serial),
                  "the flush #%" PRIu64 " completes before #%" PRIu64, op->serial, earlier->serial);
    }
    FCX_FOR_EACH (link, &op->node->unflushed) {
        struct write *write = ITEM_AT(link, struct write);
        if (!covers(op, write->peer, write->serial))
            continue;
        SIM_REACHED("a flush makes a put visible");
        check_and_free_cell(&write->place, op->serial);
        fcx_list_remove(link);
        free(write);
    }
}

static bool any_peer_lost(const struct fcx_link *peers)
{
    FCX_FOR_EACH (link, peers)
        if (ITEM_AT(link, struct peer)->removed || peer_may_fail(ITEM_AT(link, struct peer)))
            return true;
    return false;
}

static bool explains_flush(const struct op *op, int status)
{
    /* It also waits for the provider's flush that an earlier one has left behind. */
    if (status == -EIO)
        return op->node->process->faults;
    if (status == -ECONNRESET && !op->peer)
        return any_peer_lost(&op->node->peers) || any_peer_lost(&op->node->removed_peers);
    return status && op->inherited >> -status % 64 & 1;
}

static const struct op_kind flush_kind = {OP_CALLBACKS("flush"), false, check_flush,
                                          explains_flush};

void rma_flush(struct node *node, struct peer *peer)
{
    struct op *op = op_create(node, &flush_kind, peer);
    op_posted(op, fabctx_flush(node->ep, peer ? peer->id : FABCTX_PEER_ANY, &op->req));
}

void act_flush(struct node *node)
{
    rma_flush(node, sim_one_in(3) ? NULL : peer_random(node));
}

/* The put is then likely to be still on its way when the flush reaches the provider. */
void act_put_and_flush(struct node *node)
{
    act_put(node);
    rma_flush(node, NULL);
}
