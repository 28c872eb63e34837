/* Every command and every baseline, with the data verified. */
#include "bench/bench.h"

#include <stdlib.h>
#include <unistd.h>

TestSuite(commands, .timeout = 300);

#define COMPARED_AND_VERIFIED                                                                      \
    ".value > 0 and .baseline_value > 0 and .verified > 0 and .ratio_low <= .ratio and "           \
    ".ratio <= .ratio_high and (.medium | length) > 0"

static const struct outcome *bench(const char *words, const char *providers)
{
    providers = available(providers);
    const struct outcome *outcome =
        exited_with(0, shell("fabctx-bench %s --json --provider %s " BRIEFLY, words, providers));
    setenv("ASKED", providers, 1);
    assert_json(outcome, ".ok and ([.rows[].provider] | unique) == ($ENV.ASKED / \",\" | sort)");
    return outcome;
}

Test(commands, tagged_messages_race_the_raw_interface)
{
    const struct outcome *outcome =
        bench("latency rate --verify --sizes 8,70001", "shm,tcp,ucx" PSM2 PSM2_NATIVE);
    assert_json(outcome, "all(.rows[]; " COMPARED_AND_VERIFIED ")");
    assert_json(outcome, "([.rows[].subject] | unique) | contains([\"FABCTX_MATCH\"])");
    assert_json(outcome, "all(.rows[] | select(.provider == \"tcp\"); .nic == \"lo\")");
    if (access("/dev/hfi1_0", F_OK))
        assert_json(outcome, "all(.rows[] | select(.provider | startswith(\"psm2\")); "
                             ".medium | contains(\"no card\"))");
}

Test(commands, threads_race_the_thread_safe_provider)
{
    const struct outcome *outcome = bench("threads --verify --threads 1,5", "shm,ucx");
    assert_json(outcome, "all(.rows[]; " COMPARED_AND_VERIFIED ")");
    assert_json(
        outcome,
        "[.rows[] | select(.provider == \"shm\" and .measure == \"rate, 5 threads\") | .subject] | "
        "unique == [\"adopted queue\", \"fabctx_send\", \"fabctx_send, FABCTX_MATCH\"]");
}

Test(commands, a_flood_of_tagged_messages_keeps_the_cap)
{
    setenv("FABCTX_UNEXPECTED_MEMORY", "2M", 1);
    const struct outcome *outcome = bench("matching", "ucx");
    assert_json(outcome,
                "[.rows[] | select(.baseline == \"10,000\") | .ratio > 0] == [true, true]");
    assert_json(outcome, "[.rows[] | select(.subject == \"peak memory\") | .value > 1048576 and "
                         ".value <= 2097152] == [true]");
}

Test(commands, many_pairs_add_up)
{
    assert_json(bench("rate bandwidth --verify --ranks 4 --sizes 64", "shm"),
                "all(.rows[]; .ranks == 4 and .verified == 2048)");
}

Test(commands, one_sided_operations_race_the_raw_interface)
{
    assert_json(bench("put get atomic --verify --sizes 8,70001 --window 8", "shm,tcp,ucx"),
                "all(.rows[]; " COMPARED_AND_VERIFIED ") and "
                "([.rows[].measure] | unique) == [\"atomic\", \"get\", \"put\"]");
}

Test(commands, a_server_keeps_no_descriptor_or_segment_of_its_clients)
{
    const struct outcome *outcome = bench("clients --clients 12", "ucx" PSM2_NATIVE);
    assert_json(outcome, "[.rows[] | select(.unit == \"descriptors\") | .excess] | unique == [0]");
    assert_json(outcome, "all(.rows[] | select(.measure == \"mappings\"); .excess < 10)");
}

Test(commands, active_messages_race_and_keep_their_cap)
{
    setenv("FABCTX_AM_MEMORY", "2M", 1);
    const struct outcome *outcome = bench("am --verify --flood 1000000", "shm,ucx");
    assert_json(outcome, "all(.rows[] | select(.rounds); " COMPARED_AND_VERIFIED ")");
    assert_json(outcome, "[.rows[] | select(.measure == \"am flood\") | .value] | min == 1000000");
    assert_json(outcome, "[.rows[] | select(.baseline == \"the cap\") | "
                         ".value > 0 and .baseline_value == 2048] | length > 0 and all");
}

/* The cluster suite runs it on the other providers. */
Test(commands, check_passes)
{
    const struct outcome *outcome = bench("check", "shm" PSM2_NATIVE);
    assert_json(outcome, "all(.rows[]; .result == \"pass\" and .verified > 0 or "
                         ".result == \"skip\" and (.reason | length) > 0)");
    assert_json(outcome, "[.rows[] | select(.result == \"pass\")] | length >= 16");
}

Test(commands, waits_time_outs_and_peers_are_measured)
{
    const struct outcome *outcome = bench("idle timeouts peers", "tcp");
    assert_json(outcome, "[.rows[].measure] | contains([\"idle wait\", \"time-outs\"])");
    assert_json(outcome, "any(.rows[]; .subject == \"100,000\" and .ratio > 0)");
    assert_json(outcome, "any(.rows[]; .unit == \"descriptors\" and .value == 0)");
}

/* Runs the benchmark on shm with fixtures/tamper.c between it and the library. */
static const struct outcome *tampered(int status, const char *words)
{
    return exited_with(
        status, shell("folder=$(mktemp -d) && trap 'rm -r \"$folder\"' EXIT && "
                      "cc -D_GNU_SOURCE -Iinclude $(pkg-config --cflags libfabric) -shared -fPIC "
                      "-o \"$folder/tamper.so\" tests/bench/fixtures/tamper.c -ldl || exit 3; "
                      "LD_PRELOAD=$folder/tamper.so:$LD_PRELOAD "
                      "fabctx-bench %s --provider shm --json " BRIEFLY,
                      words));
}

/* tamper.c makes each send allocate once, and sends are half of the operations. An excess of
 * exactly 0.5 so shows that the count works, and that fabctx itself allocates nothing. */
Test(commands, overhead_counts_instructions)
{
    if (is_sanitized())
        cr_skip_test("valgrind cannot run a sanitized program");
    const struct outcome *outcome = tampered(0, "overhead --sizes 8");
    assert_json(outcome, "[.rows[] | select(.measure == \"instructions\") | "
                         ".value > 100 and .baseline_value > 100] == [true, true]");
    assert_json(outcome, "[.rows[] | select(.measure == \"instructions in fabctx\") | .value > 5] "
                         "== [true, true]");
    assert_json(outcome, "[.rows[] | select(.measure == \"allocations\") | .excess] == [0, 0.5]");
    assert_json(outcome, "any(.rows[]; .subject == \"a record\" and .value == 128)");
}

Test(commands, verify_finds_one_wrong_bit)
{
    assert_contains(tampered(1, "rate --verify --sizes 16k")->err, "wrong data near byte 16376");
}

Test(commands, check_fails_one_line_and_goes_on)
{
    assert_json(
        tampered(1, "check"),
        ".ok == false and any(.rows[]; .check == \"adopted queues\" and .result == \"pass\") and "
        "any(.rows[]; .check == "
        "\"16 KiB messages\" and .result == \"FAIL\" and (.reason | contains(\"wrong data\")))");
}
