#include "running.h"

TestSuite(connections, .timeout = 180);

static void expect_clean_connections(const char *scenario)
{
    expect_clean(check("", scenario, "tcp"));
    if (has_sockets_provider())
        expect_clean(check("", scenario, "sockets"));
}

Test(connections, events_and_requests_name_the_objects_that_the_program_knows)
{
    expect_clean_connections("connected exchange");
}

Test(connections, an_error_entry_names_the_endpoint)
{
    expect_clean_connections("connected rejected");
}

Test(connections, each_listener_keeps_its_own_demands)
{
    expect_clean_connections("connected two-listeners");
}

Test(connections, a_shutdown_gives_contexts_back)
{
    expect_clean_connections("connected shutdown");
}

Test(connections, a_stale_request_in_an_info_is_not_followed)
{
    expect_clean(check("", "unusual stale-handle", "shm"));
}

Test(connections, their_hints_need_no_context_since_psm2_has_no_connections)
{
    expect_clean_connections("connected no-context-mode");
}
