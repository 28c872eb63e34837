/* Send modes, datatypes, truncation and cancels. */
#include "cases.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Numbers of integers: none, in one pack, in several, and too many for packs. */
static const int counts[] = {0, 2, 3000, 300000};

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int request_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static blocking_send *const blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
static request_send *const immediate[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
static request_send *const persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init,
                                           MPI_Rsend_init};
#define MODES COUNT(blocking)
#define WAYS (3 * MODES)

static void attach_buffer(void)
{
    int size = 8 << 20;
    MPI_Buffer_attach(malloc((size_t)size), size);
}

static void detach_buffer(void)
{
    void *buffer;
    int size;
    MPI_Buffer_detach(&buffer, &size);
    free(buffer);
}

/* Sends to the right in one of the WAYS, and receives from the left. A persistent request is used
 * twice. */
static void shift(size_t way, const void *out, int out_count, MPI_Datatype out_type, void *in,
                  int in_count, MPI_Datatype in_type)
{
    MPI_Request send = MPI_REQUEST_NULL, receive;
    MPI_Status status;
    int tag = (int)way, mode = (int)(way % MODES);
    bool persists = way >= 2 * MODES;
    MPI_Recv_init(in, in_count, in_type, left, tag, MPI_COMM_WORLD, &receive);
    if (persists)
        persistent[mode](out, out_count, out_type, right, tag, MPI_COMM_WORLD, &send);
    for (int use = 0; use <= persists; use++) {
        MPI_Start(&receive);
        MPI_Barrier(MPI_COMM_WORLD);
        if (persists)
            MPI_Start(&send);
        else if (way >= MODES)
            immediate[mode](out, out_count, out_type, right, tag, MPI_COMM_WORLD, &send);
        else
            blocking[mode](out, out_count, out_type, right, tag, MPI_COMM_WORLD);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, &status);
        CHECK(status.MPI_SOURCE == left && status.MPI_TAG == tag);
        CHECK(count_of(&status, in_type) == in_count);
    }
    if (persists)
        MPI_Request_free(&send);
    MPI_Request_free(&receive);
}

void send_modes(void)
{
    attach_buffer();
    for (size_t way = 0; way < WAYS; way++) {
        for (size_t i = 0; i < COUNT(counts); i++) {
            int *out = numbered(counts[i], rank), *in = numbered(counts[i], -1);
            shift(way, out, counts[i], MPI_INT, in, counts[i], MPI_INT);
            CHECK(is_numbered(in, counts[i], left));
            free(out);
            free(in);
        }
    }
    detach_buffer();
}

void sends_to_self_complete_at_once(void)
{
    MPI_Request sends[3];
    int done, count = 1000, *out = numbered(count, rank), *in = numbered(count, -1);
    for (size_t i = 0; i < COUNT(sends); i++)
        MPI_Isend(out, count, MPI_INT, 0, 0, MPI_COMM_SELF, &sends[i]);
    MPI_Testall(COUNT(sends), sends, &done, MPI_STATUSES_IGNORE);
    CHECK(done);
    for (size_t i = 0; i < COUNT(sends); i++)
        MPI_Recv(in, count, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(is_numbered(in, count, rank));
    free(out);
    free(in);
}

void synchronous_sends_wait(void)
{
    MPI_Request send;
    int done, in;
    MPI_Issend(&rank, 1, MPI_INT, right, 0, MPI_COMM_WORLD, &send);
    MPI_Probe(left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(&in, 1, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(in == left);
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

/* Rank 0 stays out of MPI until rank 1, which is on the same host, has all of its messages. */
void sends_need_no_later_call(void)
{
    int sender = getpid();
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART},
              NULL);
    attach_buffer();
    for (int buffered = 0; buffered < 2; buffered++) {
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < 5 && rank == 0; i++)
            (buffered ? MPI_Bsend : MPI_Send)(&sender, 1, MPI_INT, 1, i, MPI_COMM_WORLD);
        for (int i = 0; i < 5 && rank == 1; i++)
            MPI_Recv(&sender, 1, MPI_INT, 0, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            kill(sender, SIGUSR2);
        while (rank == 0 && signals == buffered)
            usleep(1000);
    }
    detach_buffer();
}

/* `count` integers, every `step`th from `first` on. With a step of 1 they are contiguous. */
static MPI_Datatype every(int step, int first, int count)
{
    MPI_Datatype spread, type;
    MPI_Type_vector(count, 1, step, MPI_INT, &spread);
    MPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){first * (MPI_Aint)sizeof(int)}, spread, &type);
    MPI_Type_free(&spread);
    MPI_Type_commit(&type);
    return type;
}

/* Each start has new data, and comes before the earlier messages have been received. */
static void restart_bsend(int count, int step)
{
    enum {
        STARTS = 3
    };
    int *out = numbered(count * step, 0), *in = numbered(count + 1, -1);
    MPI_Datatype spaced;
    MPI_Request send;
    MPI_Status status;
    MPI_Type_create_resized(MPI_INT, 0, step * (MPI_Aint)sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Bsend_init(out, count, spaced, right, 0, MPI_COMM_WORLD, &send);
    for (int start = 0; start < STARTS; start++) {
        for (int i = 0; i < count; i++)
            out[i * step] = i * 1000 + start;
        MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int start = 0; start < STARTS; start++) {
        MPI_Recv(in, count + 1, MPI_INT, left, 0, MPI_COMM_WORLD, &status);
        CHECK(count_of(&status, MPI_INT) == count && is_numbered(in, count, start));
    }
    MPI_Request_free(&send);
    MPI_Type_free(&spaced);
    free(out);
    free(in);
}

void persistent_buffered_sends(void)
{
    for (size_t i = 0; i < 2 * COUNT(counts); i++) {
        attach_buffer();
        restart_bsend(counts[i / 2], 1 + (int)i % 2);
        detach_buffer();
    }
}

static void shift_typed(size_t way, int count, int out_step, int in_step)
{
    enum {
        OUT_FIRST = 3,
        IN_FIRST = 5
    };
    int room = 2 * count + IN_FIRST, *out = numbered(room, rank), *in = numbered(room, -1);
    MPI_Datatype out_type = every(out_step, OUT_FIRST, count);
    MPI_Datatype in_type = every(in_step, IN_FIRST, count);
    shift(way, out, 1, out_type, in, 1, in_type);
    for (int i = 0; i < count; i++) {
        int at = IN_FIRST + i * in_step;
        CHECK(in[at] == (OUT_FIRST + i * out_step) * 1000 + left);
        in[at] = at * 1000 - 1;
    }
    CHECK(is_numbered(in, room, -1));
    MPI_Type_free(&out_type);
    MPI_Type_free(&in_type);
    free(out);
    free(in);
}

void datatypes(void)
{
    attach_buffer();
    for (size_t way = 0; way < WAYS; way++) {
        for (int steps = 0; steps < 4; steps++) {
            shift_typed(way, 7, 1 + steps % 2, 1 + steps / 2);
            shift_typed(way, 20000, 1 + steps % 2, 1 + steps / 2);
        }
    }
    detach_buffer();
}

static void truncate_to_half(int count, int step)
{
    int *out = numbered(count, rank), *in = numbered(count + 1, -1), next;
    MPI_Datatype half = every(step, 0, count / 2);
    MPI_Request sends[2];
    MPI_Status status;
    MPI_Isend(out, count, MPI_INT, right, 1, MPI_COMM_WORLD, &sends[0]);
    MPI_Isend(&rank, 1, MPI_INT, right, 1, MPI_COMM_WORLD, &sends[1]);
    int error = MPI_Recv(in, 1, half, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    CHECK(class_of(error) == MPI_ERR_TRUNCATE && status.MPI_SOURCE == left && status.MPI_TAG == 1);
    int last = (count / 2 - 1) * step;
    CHECK(in[last] == (count / 2 - 1) * 1000 + left && in[last + 1] == (last + 1) * 1000 - 1);
    CHECK(!MPI_Recv(&next, 1, MPI_INT, left, 1, MPI_COMM_WORLD, &status) && next == left);
    CHECK(!MPI_Waitall(2, sends, MPI_STATUSES_IGNORE));
    MPI_Type_free(&half);
    free(out);
    free(in);
}

void truncation(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (size_t i = 1; i < COUNT(counts); i++) {
        truncate_to_half(counts[i], 1);
        truncate_to_half(counts[i], 2);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

static bool cancel(MPI_Request *request)
{
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

void cancels(void)
{
    int count = counts[COUNT(counts) - 1], *out = numbered(count, rank), in = -1, found;
    MPI_Request request;
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
    CHECK(cancel(&request));
    MPI_Issend(out, 1, MPI_INT, right, 1, MPI_COMM_WORLD, &request);
    CHECK(cancel(&request));
    MPI_Isend(out, count, MPI_INT, right, 1, MPI_COMM_WORLD, &request);
    CHECK(cancel(&request));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);

    /* As mpi4py's tests do, this takes one look at a send to its own rank for the outcome. */
    MPI_Issend(out, 1, MPI_INT, 0, 1, MPI_COMM_SELF, &request);
    MPI_Probe(0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Cancel(&request);
    MPI_Request_get_status(request, &found, MPI_STATUS_IGNORE);
    CHECK(found && cancel(&request));

    /* Before its start, while it waits, and once it has matched. */
    MPI_Recv_init(&in, 1, MPI_INT, left, 2, MPI_COMM_WORLD, &request);
    CHECK(!cancel(&request));
    MPI_Start(&request);
    CHECK(cancel(&request) && in == -1);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(&rank, 1, MPI_INT, right, 2, MPI_COMM_WORLD);
    MPI_Probe(left, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Start(&request);
    CHECK(!cancel(&request) && in == left);
    MPI_Request_free(&request);
    free(out);
}
