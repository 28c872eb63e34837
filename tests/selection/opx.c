/* The adapter and the job key, which opx takes only from the environment. */
#include "support/job.h"
#include "support/scripted.h"

#include <stdlib.h>

static void forget_settings(void)
{
    static const char *const variables[] = {"FABCTX_NIC",   "FABCTX_JOB",  "PMIX_NAMESPACE",
                                            "SLURM_JOB_ID", "FI_OPX_UUID", "FI_OPX_HFI_SELECT"};
    for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++)
        unsetenv(variables[i]);
    script_provider("opx", "nics=hfi1_0,hfi1_1");
}

TestSuite(opx, .init = forget_settings, .timeout = 120);

static struct fabctx_ep *open_with(struct fabctx_ep_opts opts)
{
    struct fabctx_ep *ep;
    opts.size = sizeof(opts);
    opts.provider = "opx";
    CHECK_OK(fabctx_ep_open(&opts, &ep));
    return ep;
}

static void check_card(const char *asked, const char *reported, const char *selector)
{
    struct fabctx_ep_info info = {.size = sizeof(info)};
    struct fabctx_ep *ep = open_with((struct fabctx_ep_opts){.nic = asked});
    CHECK_OK(fabctx_ep_query(ep, &info));
    cr_assert_str_eq(info.nic, reported);
    cr_assert_str_eq(getenv("SEEN_HFI_SELECT"), selector);

    unsetenv("SEEN_HFI_SELECT");
    struct fabctx_ep *second = open_with((struct fabctx_ep_opts){.domain = fabctx_ep_domain(ep)});
    cr_assert_str_eq(getenv("SEEN_HFI_SELECT"), selector);
    CHECK_OK(fabctx_ep_close(second, 0));
    CHECK_OK(fabctx_ep_close(ep, 0));
}

Test(opx, the_named_card_is_selected_for_the_open_only)
{
    check_card("HFI1_1", "hfi1_1", "1");
    cr_assert_null(getenv("FI_OPX_HFI_SELECT"));
    setenv("FI_OPX_HFI_SELECT", "numa:1:0,default", 1);
    check_card("hfi1_0", "hfi1_0", "0");
    cr_assert_str_eq(getenv("FI_OPX_HFI_SELECT"), "numa:1:0,default");
    script_provider("opx", "nics=ib0,ib1");
    check_card("ib1", "ib1", "1");
}

Test(opx, a_card_that_opx_chooses_is_not_given_a_name)
{
    struct fabctx_ep *ep;
    check_card(NULL, "any", "");
    check_card("any", "any", "");
    script_provider("opx", "nics=hfi1_0");
    check_card(NULL, "hfi1_0", "");
    script_provider("opx", "nics=hfi1");
    check_card("hfi1", "hfi1", "");
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = "opx", .nic = "hfi1_1"};
    CHECK_ERROR(fabctx_ep_open(&opts, &ep), -ENODEV, "use one of: hfi1");
}

static char *key_of(const char *job)
{
    CHECK_OK(fabctx_ep_close(open_with((struct fabctx_ep_opts){.job = job}), 0));
    const char *key = getenv("SEEN_UUID");
    return strdup(key ? key : "nothing");
}

Test(opx, the_job_gives_the_key_unless_the_user_does)
{
    char *keys[] = {key_of("one"), key_of("one"), key_of("two"), key_of(NULL), NULL};
    cr_assert_null(getenv("FI_OPX_UUID"));
    setenv("FI_OPX_UUID", "abc", 1);
    keys[4] = key_of("one");
    cr_assert_eq(strlen(keys[0]), 32);
    cr_assert_eq(strspn(keys[0], "0123456789abcdef"), 32);
    cr_assert_str_eq(keys[0], keys[1]);
    cr_assert_str_neq(keys[0], keys[2]);
    cr_assert_str_empty(keys[3]);
    cr_assert_str_eq(keys[4], "abc");
    for (size_t i = 0; i < sizeof(keys) / sizeof(*keys); i++)
        free(keys[i]);
}

Test(opx, a_peer_whose_domain_has_another_key_is_refused)
{
    struct fabctx_ep *first = open_with((struct fabctx_ep_opts){.job = "one"});
    struct fabctx_ep *sharing =
        open_with((struct fabctx_ep_opts){.job = "two", .domain = fabctx_ep_domain(first)});
    struct fabctx_ep *other = open_with((struct fabctx_ep_opts){.job = "two"});
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    fabctx_peer peer;
    CHECK_OK(fabctx_ep_address(other, address, &len));
    CHECK_ERROR(fabctx_peer_add(sharing, address, len, &peer), -EPROTO, "job key");
    CHECK_OK(fabctx_ep_close(other, 0));
    CHECK_OK(fabctx_ep_close(sharing, 0));
    CHECK_OK(fabctx_ep_close(first, 0));
}
