/* Traces, as jq reads them. */
#include "support/op.h"
#include "support/shell.h"

#include <stdlib.h>

TestSuite(trace, .timeout = 120);

static char folder[] = "/tmp/fabctx-trace-XXXXXX", path[64];

static void make_folder(void)
{
    cr_assert(mkdtemp(folder));
    snprintf(path, sizeof(path), "%s/t.json", folder);
}

static void remove_folder(void)
{
    shell("rm -r %s", folder);
}

static void run_traced(const char *name, size_t events, int messages)
{
    static struct fabctx_req_ops ops;
    struct rank rank = {.count = 1};
    struct fabctx_ep_opts opts = job_options(&rank, 0);
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    ops = op_vtable;
    ops.name = name;
    opts.trace_events = events;
    setenv("FABCTX_TRACE", path, 1);
    CHECK_OK(fabctx_ep_open(&opts, &rank.ep));
    CHECK_OK(fabctx_ep_address(rank.ep, address, &len));
    CHECK_OK(fabctx_peer_add(rank.ep, address, len, &rank.other));
    for (int i = 0; i < messages; i++) {
        struct op op;
        fabctx_req_init(op_start(&op), &ops);
        CHECK_OK(fabctx_send(rank.ep, 0, 0x2a, NULL, 0, NULL, &op.req));
        CHECK_EQ(op_await(&rank, &op), 0);
    }
    job_close(&rank, 0);
}

Test(trace, it_holds_each_stage_in_order_and_names_stay_text, .init = make_folder,
     .fini = remove_folder)
{
    run_traced("a \"b\" \\ \n\x01 \xc3\xa9 \xff\xed\xa0\x80", 0, 2);
    const struct outcome *trace = exited_with(0, shell("cat %s", path));
    assert_json(trace, ".otherData == {fabctx_trace_version: 1, dropped_events: 0}");
    assert_json(
        trace,
        ".traceEvents[1] | .name == \"a \\\"b\\\" \\\\ \\n\\u0001 \\u00e9 \" + \"\\ufffd\" * 4"
        " and .args == {op: \"send\", tag: \"0x2a\", peer: 0}");
    /* On shm a first send always waits in the backlog. */
    assert_json(
        trace, "[.traceEvents[1:][] | if .ph == \"n\" then .name else .ph end] == "
               "[\"b\", \"backlog\", \"first callback\", \"e\", \"b\", \"first callback\", \"e\"]");
    assert_json(trace, "[.traceEvents[1:][].ts] | . == sort and .[-1] > .[0]");
}

Test(trace, a_full_ring_keeps_the_newest_and_counts_the_rest, .init = make_folder,
     .fini = remove_folder)
{
    run_traced(NULL, 10, 50);
    assert_json(
        exited_with(0, shell("cat %s", path)),
        ".otherData.dropped_events == 91 and (.traceEvents | length == 16 and .[-1].ph == \"e\")");
}

Test(trace, no_file_is_overwritten, .init = make_folder, .fini = remove_folder)
{
    exited_with(0, shell("echo precious >%s", path));
    run_traced("first", 0, 1);
    run_traced("second", 0, 1);
    assert_contains(exited_with(0, shell("cat %s", path))->out, "precious");
    assert_json(exited_with(0, shell("cat %s/t-*-2.json", folder)),
                ".traceEvents[1].name == \"second\"");
}
