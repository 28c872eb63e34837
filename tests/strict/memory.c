#include "running.h"

#include <rdma/fabric.h>
#include <stdlib.h>
#include <string.h>

TestSuite(memory, .timeout = 180);

static void expect_data_to_move(const char *options, const char *scenario, int bits)
{
    for (const char *const *provider = providers(); *provider; provider++) {
        const struct outcome *outcome = check(options, scenario, *provider);
        const char *mode = strstr(outcome->out, "mr_mode ");

        expect_clean(outcome);
        cr_assert_not_null(mode);
        cr_expect_eq(strtol(mode + strlen("mr_mode "), NULL, 0) & bits, bits, "%s", mode);
    }
}

static void expect_reports(const char *scenario, const char *const *texts)
{
    const struct outcome *outcome = check("--mr-mode all", scenario, "tcp");

    expect_status(outcome, REPORTED);
    while (*texts)
        expect_text(outcome, *texts++);
}

Test(memory, rma_and_atomics_pass_with_no_demand)
{
    expect_data_to_move("", "memory host", 0);
}

Test(memory, each_bit_works_alone)
{
    expect_data_to_move("--mr-mode local", "memory host", FI_MR_LOCAL);
    expect_data_to_move("--mr-mode virt_addr", "memory host", FI_MR_VIRT_ADDR);
    expect_data_to_move("--mr-mode allocated", "memory host", FI_MR_ALLOCATED);
    expect_data_to_move("--mr-mode prov_key", "memory host", FI_MR_PROV_KEY);
    expect_data_to_move("--mr-mode endpoint", "memory host", FI_MR_ENDPOINT);
}

Test(memory, all_bits_work_together)
{
    expect_data_to_move("--mr-mode all " TIMING_FAULTS, "memory host",
                        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                            FI_MR_ENDPOINT);
}

Test(memory, device_memory_moves)
{
    expect_data_to_move("--mr-mode hmem", "memory device", FI_MR_HMEM);
    expect_data_to_move("--mr-mode all", "memory device", FI_MR_HMEM | FI_MR_VIRT_ADDR);
}

Test(memory, dma_buffers_are_checked_and_need_version_1_20)
{
    if (fi_version() < FI_VERSION(1, 20)) {
        expect_reports("memory dma-buf", (const char *[]){"version 1.20", NULL});
        return;
    }
    for (const char *const *provider = providers(); *provider; provider++)
        expect_clean(check("--mr-mode all", "memory dma-buf", *provider));
    expect_reports("memory bad-dma-bufs", (const char *[]){"fd -1 is not open", "not page-aligned",
                                                           "run past the dma-buf", NULL});
}

Test(memory, bad_descriptors_are_reported)
{
    expect_reports("memory bad-descriptors",
                   (const char *[]){"is not enabled", "has no descriptor, which FI_MR_LOCAL needs",
                                    "outside their descriptor's region",
                                    "closed before the completion", "not that of an open region",
                                    "registered without FI_RECV", "FI_MR_ALLOCATED needs memory",
                                    "7 reports", NULL});
}

Test(memory, bad_keys_and_remote_ranges_are_reported)
{
    expect_reports("memory bad-targets",
                   (const char *[]){"is not the provider's", "is an offset",
                                    "lies outside the region", "without FI_REMOTE_WRITE",
                                    "names no region", "6 reports", NULL});
}

Test(memory, bad_uses_of_device_memory_are_reported)
{
    expect_reports("memory bad-device",
                   (const char *[]){"which FI_MR_HMEM needs", "forbids to inject",
                                    "device.cuda is 3", "iface is 0", "lies in no range",
                                    "5 reports", NULL});
}

Test(memory, hints_without_a_demanded_bit_match_nothing)
{
    const struct outcome *outcome = check("--mr-mode local", "correct cancel", "shm");

    expect_status(outcome, 1);
    expect_text(outcome, "no provider matches");
}

Test(memory, a_malformed_device_range_is_reported)
{
    const struct outcome *outcome = run_line(
        "FABCTX_STRICT_DEVICE=4096:8 fabctx-strict --mr-mode hmem strict_correct cancel shm");

    expect_status(outcome, REPORTED);
    expect_text(outcome, "'4096:8' is not a list");
}
