/* What becomes of a post: its packet travels, matches or is carried out, and its work finishes. */
#include "backend/backend.h"

#include "channel/wire.h"

#include <fabctx/mem.h>

#include <stdlib.h>
#include <string.h>

/* One step in so many is so many times slower, and lets much else overtake it. */
#define SLOW_ODDS 16
#define SLOW_FACTOR 20
#define FINGERPRINT_BYTES 32
/* Few flushes reach the provider while a put is on its way, so they fail more often. */
#define FLUSH_ERROR_FACTOR 15

static void arrive(struct event *event);
static void become_reportable(struct event *event);

static int64_t draw_due_time(void)
{
    int64_t delay = (int64_t)sim_below((size_t)sim_provider.latency + 1);
    return sim.now + (sim_one_in(SLOW_ODDS) ? SLOW_FACTOR * delay : delay);
}

/* Messages of one kind keep their order, and a flush follows the puts that have completed. */
static bool must_follow(const struct event *later, const struct event *earlier)
{
    if (later->happen == become_reportable && earlier->happen == become_reportable)
        return sim_provider.completes_in_order;
    if (later->happen != arrive || earlier->happen != arrive)
        return false;
    const struct packet *second = (const struct packet *)later;
    const struct packet *first = (const struct packet *)earlier;
    if (first->connection->from != second->connection->from)
        return false;
    if (second->op.code == FCX_OP_FLUSH)
        return first->op.code == FCX_OP_PUT && !first->work;
    return !is_one_sided(&second->op) && first->op.code == second->op.code;
}

static void schedule(struct port *port, struct event *event, void (*happen)(struct event *))
{
    event->happen = happen;
    event->due = draw_due_time();
    fcx_list_detach(&event->link);
    struct fcx_link *before = port->agenda.prev;
    for (; before != &port->agenda; before = before->prev) {
        const struct event *earlier = (const struct event *)before;
        if (earlier->due > event->due && must_follow(event, earlier))
            event->due = earlier->due;
        if (earlier->due <= event->due)
            break;
    }
    fcx_list_append(before->next, &event->link);
}

void network_advance(struct port *port)
{
    while (!fcx_list_empty(&port->agenda) && ((struct event *)port->agenda.next)->due <= sim.now) {
        struct event *event = (struct event *)port->agenda.next;
        fcx_list_detach(&event->link);
        sim.activity++;
        event->happen(event);
    }
}

/* Copies between the first `len` bytes of an operation's buffer and `bytes`. */
static void copy(const struct fcx_op *op, char *bytes, size_t len, bool into_buffer)
{
    struct iovec whole = {op->buf, op->len};
    for (const struct iovec *piece = op->iov_count ? op->iov : &whole; len; piece++) {
        size_t part = piece->iov_len < len ? piece->iov_len : len;
        if (!part)
            continue;
        char *buffer = sim_gpu_view(piece->iov_base, part);
        memcpy(into_buffer ? buffer : bytes, into_buffer ? bytes : buffer, part);
        bytes += part;
        len -= part;
    }
}

/* ---- Works ---- */

uint64_t work_fingerprint(const struct work *work)
{
    char bytes[FINGERPRINT_BYTES];
    size_t len = work->op.len < sizeof(bytes) ? work->op.len : sizeof(bytes);
    uint64_t sum = 0;
    copy(&work->op, bytes, len, false);
    bool written = is_receive(&work->op) || work->op.code == FCX_OP_GET;
    for (size_t i = 0; !written && i < len; i++)
        sum = sum * 31 + (uint8_t)bytes[i];
    return sum;
}

struct work *work_create(struct port *port, struct connection *connection, const struct fcx_op *op,
                         struct fabctx_req *req)
{
    struct work *work = sim_new(sizeof(*work));
    *work = (struct work){.port = port, .connection = connection, .req = req, .op = *op};
    fcx_list_init(&work->event.link);
    fcx_list_append(&port->works, &work->link);
    if (!req)
        return work;
    req->context.internal[0] = work;
    work->fingerprint = work_fingerprint(work);
    if (op->mr)
        ((struct region *)op->mr)->works++;
    if (connection) {
        connection->works++;
        connection->one_sided_works += is_one_sided(op);
    }
    return work;
}

static void leave_limit(struct work *work)
{
    if (work->limited)
        --*work->limited;
    work->limited = NULL;
}

static void free_packet(struct packet *packet)
{
    if (packet->work)
        packet->work->packet = NULL;
    if (packet->receive)
        packet->receive->packet = NULL;
    packet->connection->from->unsent -= packet->unsent;
    fcx_list_remove(&packet->event.link);
    free(packet);
}

static void forget_packet(struct work *work)
{
    if (work->packet && work->packet->work == work)
        work->packet->work = NULL;
    else if (work->packet)
        work->packet->receive = NULL;
    work->packet = NULL;
}

void work_free(struct work *work)
{
    forget_packet(work);
    leave_limit(work);
    if (work->op.mr)
        ((struct region *)work->op.mr)->works--;
    if (work->req && work->connection) {
        work->connection->works--;
        work->connection->one_sided_works -= is_one_sided(&work->op);
    }
    fcx_list_remove(&work->event.link);
    fcx_list_remove(&work->link);
    free(work);
}

static void become_reportable(struct event *event)
{
    fcx_list_append(&((struct work *)event)->port->reportable, &event->link);
}

void work_finish(struct work *work, int status)
{
    forget_packet(work);
    work->finished = true;
    work->status = status;
    schedule(work->port, &work->event, become_reportable);
}

/* ---- Peers that are gone ---- */

/* The other end of the work will never do its part. */
static void strand(struct work *work)
{
    if (!sim_provider.silent) {
        work_finish(work, -ECONNRESET);
        return;
    }
    SIM_REACHED("the provider keeps work for a peer that is gone");
    forget_packet(work);
    leave_limit(work);
}

static void drop(struct packet *packet)
{
    if (packet->work)
        strand(packet->work);
    free_packet(packet);
}

static void announce(struct connection *connection)
{
    struct work *news = work_create(connection->from, connection, &(struct fcx_op){0}, NULL);
    news->tag = connection->handle;
    work_finish(news, -ECONNRESET);
}

void network_break(struct connection *connection)
{
    if (connection->broken)
        return;
    if (connection->to->fabric) {
        connection->from->process->resets++;
        connection->to->process->resets++;
    }
    connection->broken = true;
    connection->cut_at = sim.now;
    FCX_FOR_EACH (link, &connection->from->works) {
        struct work *work = fabctx_container_of(link, struct work, link);
        if (work->connection == connection && !work->finished && !is_receive(&work->op))
            work_finish(work, -ECONNRESET);
    }
    announce(connection);
}

void network_leave(struct port *port)
{
    FCX_FOR_EACH (link, &port->works)
        work_free(fabctx_container_of(link, struct work, link));
    struct fcx_link *lists[] = {&port->agenda, &port->unexpected[TAGGED],
                                &port->unexpected[UNTAGGED]};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        FCX_FOR_EACH (link, lists[i])
            drop((struct packet *)link);
}

/* ---- Messages ---- */

static enum queue queue_of(const struct fcx_op *op)
{
    return op->code == FCX_OP_SEND || op->code == FCX_OP_RECV ? TAGGED : UNTAGGED;
}

static bool matches(const struct work *receive, const struct packet *packet)
{
    if (queue_of(&packet->op) == UNTAGGED)
        return true;
    if (sim_provider.no_wildcards && receive->connection &&
        receive->connection->to != packet->connection->from)
        return false;
    return !((receive->op.tag ^ packet->op.tag) & ~receive->op.ignore);
}

bool network_spoils(struct port *port, struct connection *connection, const struct fcx_op *op,
                    unsigned rate)
{
    if (!sim_chance(op->code == FCX_OP_FLUSH ? FLUSH_ERROR_FACTOR * rate : rate))
        return false;
    if (connection)
        connection->spoiled = true;
    port->process->faults++;
    port->process->errors++;
    sim.faults_injected++;
    return true;
}

static void log_pack(const char *verb, const struct connection *connection, const char *bytes,
                     size_t len)
{
    struct fcx_pack_header header;
    struct fcx_introduction introduction;
    if (sim.log && fcx_read_pack(bytes, &len, &header, &introduction))
        sim_log("  pack p%u>p%u %s: kind %u/%u, flags %#x, token %x>%x, position %x",
                connection->from->process->index, connection->to->process->index, verb,
                introduction.kind, introduction.goodbye, header.flags, introduction.token,
                header.to, header.position);
}

static int place(struct work *receive, const struct packet *packet)
{
    static char gathered[SIM_MAX_MESSAGE];
    bool overflows = packet->op.len > receive->op.len;
    size_t fits = overflows ? receive->op.len : packet->op.len;
    if (overflows && sim_provider.truncation_copies_nothing)
        fits = 0;
    if (!packet->eager)
        copy(&packet->work->op, gathered, fits, false);
    copy(&receive->op, packet->eager ? (char *)packet->bytes : gathered, fits, true);
    receive->tag = packet->op.tag;
    receive->len = packet->op.len;
    return overflows && !sim_provider.spills ? -EMSGSIZE : 0;
}

static void transfer(struct event *event)
{
    struct packet *packet = (struct packet *)event;
    struct work *receive = packet->receive;
    if (!packet->eager && !packet->work) {
        SIM_REACHED("a long message has lost its sender");
        strand(receive);
    } else if (network_spoils(receive->port, packet->connection, &receive->op,
                              sim.faults.completion_error)) {
        SIM_REACHED("fault: a receive fails");
        work_finish(receive, -EIO);
    } else {
        work_finish(receive, place(receive, packet));
        if (packet->op.code == FCX_OP_SEND_UNTAGGED)
            log_pack("is placed", packet->connection, receive->op.buf, packet->op.len);
    }
    if (packet->work)
        work_finish(packet->work, 0);
    free_packet(packet);
}

static void match(struct work *receive, struct packet *packet)
{
    fcx_list_detach(&receive->event.link);
    receive->matched = true;
    receive->packet = packet;
    packet->receive = receive;
    if (packet->eager)
        transfer(&packet->event);
    else
        schedule(receive->port, &packet->event, transfer);
}

void network_receive(struct work *receive)
{
    enum queue queue = queue_of(&receive->op);
    FCX_FOR_EACH (link, &receive->port->unexpected[queue]) {
        if (matches(receive, (struct packet *)link)) {
            SIM_REACHED("a receive finds an unexpected message");
            match(receive, (struct packet *)link);
            return;
        }
    }
    fcx_list_append(&receive->port->unmatched[queue], &receive->event.link);
}

static void arrive_message(struct port *port, struct packet *packet)
{
    enum queue queue = queue_of(&packet->op);
    FCX_FOR_EACH (link, &port->unmatched[queue]) {
        if (matches((struct work *)link, packet)) {
            match((struct work *)link, packet);
            return;
        }
    }
    fcx_list_append(&port->unexpected[queue], &packet->event.link);
}

/* ---- One-sided operations ---- */

static void apply_atomic(const struct fcx_op *op, char *target)
{
    struct fcx_atomic_words *words = op->buf;
    union fcx_word old = {0}, next = words->operand;
    memcpy(&old, target, op->len);
    if (op->atomic == FABCTX_ADD || op->atomic == FABCTX_FETCH_ADD) {
        if (op->len == sizeof(next.u64))
            next.u64 += old.u64;
        else
            next.u32 += old.u32;
    }
    if (op->atomic != FABCTX_COMPARE_SWAP || memcmp(&old, &words->compare, op->len) == 0)
        memcpy(target, &next, op->len);
    if (op->atomic != FABCTX_ADD)
        memcpy(&words->result, &old, op->len);
}

static int access_memory(struct port *port, struct packet *packet)
{
    static const unsigned needs[] = {[FCX_OP_PUT] = FABCTX_MEM_REMOTE_WRITE,
                                     [FCX_OP_GET] = FABCTX_MEM_REMOTE_READ,
                                     [FCX_OP_ATOMIC] =
                                         FABCTX_MEM_REMOTE_READ | FABCTX_MEM_REMOTE_WRITE};
    const struct fcx_op *op = &packet->op;
    const struct region *region = region_find(port->fabric, packet->rkey.key);
    if (!region) {
        SIM_CHECK(packet->rkey.revocable, "a key that is not revocable has lost its registration");
        SIM_REACHED("an access finds its registration gone");
        /* Without that check it reaches scratch memory, and seems to succeed. */
        return packet->rkey.region_id ? -EACCES : 0;
    }
    uint64_t offset = packet->rkey.base + op->offset;
    SIM_CHECK(offset <= region->range.len && op->len <= region->range.len - offset,
              "an access lies outside its registration");
    SIM_CHECK(!(needs[op->code] & ~region->range.access), "a registration lacks the access");
    char *target = sim_gpu_view((char *)region->range.addr + offset, op->len);
    if (packet->eager)
        memcpy(target, packet->bytes, op->len);
    else if (op->code == FCX_OP_ATOMIC)
        apply_atomic(op, target);
    else
        copy(op, target, op->len, op->code == FCX_OP_GET);
    return 0;
}

static void arrive_one_sided(struct port *port, struct packet *packet)
{
    bool wanted = packet->eager || packet->work;
    int status = wanted && packet->op.code != FCX_OP_FLUSH ? access_memory(port, packet) : 0;
    if (packet->work)
        work_finish(packet->work, status);
    free_packet(packet);
}

/* ---- Packets ---- */

static void arrive(struct event *event)
{
    struct packet *packet = (struct packet *)event;
    struct connection *connection = packet->connection;
    if (event->due > fcx_earlier(connection->cut_at, connection->from->cut_at) ||
        (packet->unsent && !connection->from->fabric)) {
        SIM_REACHED("a packet is lost with its connection");
        drop(packet);
        return;
    }
    connection->from->unsent -= packet->unsent;
    packet->unsent = false;
    if (is_one_sided(&packet->op))
        arrive_one_sided(connection->to, packet);
    else
        arrive_message(connection->to, packet);
}

static bool is_eager(const struct fcx_op *op)
{
    if (op->code == FCX_OP_PUT)
        return !op->rkey->revocable && op->len <= sim_provider.max_eager;
    return op->code == FCX_OP_SEND_UNTAGGED ||
           (op->code == FCX_OP_SEND && op->len <= sim_provider.max_eager);
}

void network_send(struct connection *connection, const struct fcx_op *op, struct work *work)
{
    if (op->code == FCX_OP_SEND_UNTAGGED)
        log_pack("leaves", connection, op->buf, op->len);
    if (work && network_spoils(connection->from, connection, op, sim.faults.completion_error)) {
        SIM_REACHED("fault: an operation fails after its post");
        work_finish(work, -EIO);
        if (sim_one_in(8)) {
            SIM_REACHED("fault: the transport reports a failure of its own");
            work_finish(work_create(connection->from, NULL, &(struct fcx_op){0}, NULL), -EIO);
        }
        return;
    }
    bool eager = is_eager(op);
    struct packet *packet = sim_new(sizeof(*packet) + (eager ? op->len : 0));
    packet->connection = connection;
    packet->op = *op;
    packet->eager = eager;
    if (is_one_sided(op))
        packet->rkey = *op->rkey;
    fcx_list_init(&packet->event.link);
    if (eager) {
        copy(op, packet->bytes, op->len, false);
        packet->unsent = work && sim_provider.lingers;
        connection->from->unsent += packet->unsent;
    }
    if (eager && work) {
        work_finish(work, 0);
    } else if (work) {
        packet->work = work;
        work->packet = packet;
    }
    if (connection->to->fabric) {
        schedule(connection->to, &packet->event, arrive);
        return;
    }
    drop(packet);
    if (!sim_provider.silent && sim_one_in(2))
        network_break(connection);
}
