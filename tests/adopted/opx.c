/* opx reports a full buffer for a message that it has not copied at all. */
#include "adopted/raw.h"
#include "support/scripted.h"

#include <stdlib.h>

JOB_TEST(opx, a_truncated_message_has_no_length, .no_endpoint = true)
{
    struct raw raw;
    struct op op;
    char buf[100] = "";
    script_provider("opx", "nics=lo");
    setenv("FABCTX_TEST_PROVIDER", "opx", 1);
    raw_pair(rank, &raw, (struct raw_options){0});
    if (rank->id == 0) {
        raw_send_now(&raw, 1, buf, sizeof(buf));
        raw_send_now(&raw, 2, NULL, 0);
    } else {
        /* The scripted opx runs on rxm, which gives the length of a truncated message only if that
         * arrived before its receive. So wait for a later message first. */
        raw_recv(&raw, 2, NULL, 0, op_start(&op));
        CHECK_OK(raw_await(&raw, &op));
        raw_recv(&raw, 1, buf, 8, op_start(&op));
        CHECK(raw_await(&raw, &op) == -EMSGSIZE && op.event.len == 0);
    }
    raw_barrier(&raw);
    raw_close(&raw);
}
