/* Checks what each injected fault promises, and prints where the faults fell. */
#include "strict_rig.h"

enum {
    ROUNDS = 32
};

static struct fi_context2 contexts[ROUNDS];
static uint64_t in[ROUNDS];

static size_t index_of(struct fi_cq_err_entry entry)
{
    size_t index = (size_t)((struct fi_context2 *)entry.op_context - contexts);

    EXPECT(index < ROUNDS && (entry.err == 0 || entry.err == FI_EIO));
    return index;
}

static void refusals(void)
{
    open_to_self();
    for (size_t i = 0; i < ROUNDS; i++) {
        int refused = 0;

        while (fi_recv(rig.ep, &in[i], 8, NULL, FI_ADDR_UNSPEC, &contexts[i]) == -FI_EAGAIN) {
            EXPECT(contexts[i].internal[7] != NULL);
            memset(&contexts[i], 0, sizeof *contexts);
            refused++;
        }
        printf("%d", refused);
    }
}

/* Both ends try again after an error, so the numbers must arrive once each and in order. */
static void errors(void)
{
    rig.hints->tx_attr->msg_order = FI_ORDER_SAS;
    open_to_self();
    for (uint64_t number = 0; number < ROUNDS; number++) {
        bool must_post[] = {true, true};

        for (int succeeded = 0; succeeded < 2;) {
            if (must_post[0])
                POST(fi_recv(rig.ep, in, 8, NULL, FI_ADDR_UNSPEC, &contexts[0]));
            if (must_post[1])
                POST(fi_send(rig.ep, &number, 8, NULL, rig.peer, &contexts[1]));
            must_post[0] = must_post[1] = false;
            struct fi_cq_err_entry entry = next_entry();
            size_t index = index_of(entry);
            EXPECT(index < 2 && entry.flags & (index ? FI_SEND : FI_RECV));
            must_post[index] = entry.err;
            succeeded += !entry.err;
            if (entry.err)
                putchar(index ? 'S' : 'R');
        }
        EXPECT(in[0] == number);
        putchar('.');
    }
}

/* Cancelled receives are all in the provider's queue, in order, before the first read. */
static void order(void)
{
    struct fi_cq_err_entry entry;
    bool was_late = false, was_reordered = false;

    open_to_self();
    for (size_t i = 0; i < ROUNDS; i++) {
        POST(fi_recv(rig.ep, &in[i], 8, NULL, FI_ADDR_UNSPEC, &contexts[i]));
        MUST(fi_cancel(&rig.ep->fid, &contexts[i]));
    }
    for (size_t i = 0; i < ROUNDS; i++) {
        while (fi_cq_read(rig.cq, &entry, 1) == -FI_EAGAIN)
            was_late = true;
        entry = (struct fi_cq_err_entry){0};
        EXPECT(fi_cq_readerr(rig.cq, &entry, 0) == 1 && entry.err == FI_ECANCELED);
        was_reordered |= entry.op_context != &contexts[i];
    }
    printf("%s, %s", was_late ? "late" : "prompt", was_reordered ? "reordered" : "in order");
}

static void registrations(void)
{
    rig.hints->caps |= FI_RMA;
    open_domain();
    for (size_t i = 0; i < ROUNDS; i++) {
        struct fid_mr *mr;
        int result = fi_mr_reg(rig.domain, in, sizeof in, FI_REMOTE_READ, 0, 1, 0, &mr, NULL);

        EXPECT(result == -FI_ENOMEM || (result == 0 && fi_close(&mr->fid) == 0));
        putchar(result ? 'M' : '.');
    }
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {{"refusals", refusals},
                                                {"errors", errors},
                                                {"order", order},
                                                {"registrations", registrations}};

    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
