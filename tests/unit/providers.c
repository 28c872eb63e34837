/* Choosing and listing providers, on a host as it is. */
#include "support/job.h"

#include <unistd.h>

TestSuite(providers, .timeout = 120);

static bool has_card(void)
{
    return access("/dev/hfi1_0", F_OK) == 0;
}

Test(providers, with_no_name_and_no_hardware_it_is_tcp)
{
    struct fabctx_ep_info info = {.size = sizeof(info)};
    struct fabctx_ep *ep;
    CHECK_OK(fabctx_ep_open(
        &(struct fabctx_ep_opts){.size = sizeof(struct fabctx_ep_opts), .nic = "lo"}, &ep));
    CHECK_OK(fabctx_ep_query(ep, &info));
    cr_assert_str_eq(info.provider, fi_version() < FI_VERSION(1, 18) ? "tcp;ofi_rxm" : "tcp");
    cr_assert_str_eq(info.nic, "lo");
    CHECK_OK(fabctx_ep_close(ep, 0));
}

static void check_missing(void *arg, const struct fabctx_provider_info *info)
{
    cr_assert_str_eq(info->name, "psm2");
    cr_assert(info->missing && strstr(info->missing, "fabctx-psm2-shm"));
    ++*(int *)arg;
}

Test(providers, psm2_without_a_card_names_the_remedy)
{
    struct fabctx_ep *ep;
    int visits = 0;
    if (has_card())
        cr_skip_test("this host has a card");
    CHECK_ERROR(fabctx_ep_open(&(struct fabctx_ep_opts){.size = sizeof(struct fabctx_ep_opts),
                                                        .provider = "psm2"},
                               &ep),
                -ENODEV, "fabctx-psm2-shm");
    CHECK_OK(fabctx_providers(" PSM2", check_missing, &visits));
    cr_assert_eq(visits, 1);
}
