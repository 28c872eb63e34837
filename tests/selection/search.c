/* The search for a provider when none is named, past hardware that is listed but does not open. */
#include "support/job.h"
#include "support/scripted.h"
#include "support/shell.h"

#include <stdio.h>
#include <stdlib.h>

/* Hides the real hardware that no script replaces, and keeps tcp on the loopback interface. */
static void confine(void)
{
    unsetenv("FABCTX_NIC");
    unsetenv("FABCTX_PROVIDER");
    setenv("FI_PROVIDER", "^psm2,psm3,efa", 1);
    setenv("FI_TCP_IFACE", "lo", 1);
}

TestSuite(search, .init = confine, .timeout = 120);

static int open_ep(const char *provider, const char *nic, struct fabctx_ep **ep)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .provider = provider, .nic = nic};
    return fabctx_ep_open(&opts, ep);
}

static struct fabctx_ep_info info_of(struct fabctx_ep *ep)
{
    struct fabctx_ep_info info = {.size = sizeof(info)};
    CHECK_OK(fabctx_ep_query(ep, &info));
    return info;
}

Test(search, it_goes_on_whichever_call_fails)
{
    static const char *const calls[] = {"fi_fabric", "fi_domain", "fi_endpoint", "fi_enable"};
    script_provider("cxi", "nics=cxi0");
    for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++) {
        struct fabctx_ep *ep;
        char text[64];
        snprintf(text, sizeof(text), "nics=hfi1_0 fail=%s", calls[i]);
        script_provider("opx", text);
        CHECK_OK(open_ep(NULL, NULL, &ep));
        snprintf(text, sizeof(text), "%s failed on opx", calls[i]);
        assert_contains(fabctx_last_error(), text);
        assert_contains(info_of(ep).skipped, text);
        cr_assert_str_eq(info_of(ep).provider, "cxi");
        cr_assert_str_eq(info_of(ep).nic, "cxi0");
        CHECK_OK(fabctx_ep_close(ep, 0));
    }
}

Test(search, every_reason_is_kept_and_explains_a_refused_peer)
{
    struct fabctx_ep *healthy, *fallen;
    script_provider("opx", "nics=hfi1_0");
    script_provider("verbs", "nics=mlx5_0 fail=fi_enable");
    CHECK_OK(open_ep(NULL, NULL, &healthy));
    cr_assert_str_eq(info_of(healthy).provider, "opx");
    cr_assert_str_empty(info_of(healthy).skipped);

    script_provider("opx", "nics=hfi1_0 fail=fi_domain");
    CHECK_OK(open_ep(NULL, NULL, &fallen));
    assert_contains(info_of(fallen).provider, "tcp");
    assert_contains(info_of(fallen).skipped, "fi_domain failed on opx");
    assert_contains(info_of(fallen).skipped, "fi_enable failed on verbs");

    char address[FABCTX_ADDRESS_MAX], dump[2048] = "";
    size_t len = sizeof(address);
    fabctx_peer peer;
    CHECK_OK(fabctx_ep_address(healthy, address, &len));
    CHECK_ERROR(fabctx_peer_add(fallen, address, len, &peer), -EPROTO, "fi_domain failed on opx");
    FILE *out = fmemopen(dump, sizeof(dump), "w");
    fabctx_ep_dump(fallen, out);
    fclose(out);
    assert_contains(dump, "fi_domain failed on opx");
    CHECK_OK(fabctx_ep_close(fallen, 0));
    CHECK_OK(fabctx_ep_close(healthy, 0));
}

Test(search, what_is_named_is_never_replaced)
{
    struct fabctx_ep *ep;
    script_provider("opx", "nics=hfi1_0 fail=fi_endpoint");
    script_provider("cxi", "nics=cxi0");
    script_provider("verbs", "nics=hfi1_0 fail=fi_fabric");
    CHECK_ERROR(open_ep("opx", NULL, &ep), -EIO, "fi_endpoint failed on opx");
    CHECK_ERROR(open_ep(NULL, "hfi1_0", &ep), -EIO, "fi_endpoint failed on opx");
    assert_contains(fabctx_last_error(), "fi_fabric failed on verbs");

    script_provider("verbs", "nics=mlx5_0,hfi1_0");
    CHECK_OK(open_ep(NULL, "hfi1_0", &ep));
    cr_assert_str_eq(info_of(ep).provider, "verbs");
    cr_assert_str_eq(info_of(ep).nic, "hfi1_0");
    CHECK_OK(fabctx_ep_close(ep, 0));
}

Test(search, a_bad_setting_is_not_blamed_on_a_provider)
{
    struct fabctx_ep *ep;
    script_provider("opx", "nics=hfi1_0");
    setenv("FABCTX_CACHE_ENTRIES", "many", 1);
    CHECK_ERROR(open_ep(NULL, NULL, &ep), -EINVAL, "FABCTX_CACHE_ENTRIES");
    cr_assert_null(strstr(fabctx_last_error(), "did not open"));
}
