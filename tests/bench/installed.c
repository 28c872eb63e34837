/* The installed benchmark finds its library, baselines and fabctx-psm2-shm after a move. */
#include "bench/bench.h"

Test(installed, runs_from_a_moved_prefix, .timeout = 300)
{
    if (is_sanitized())
        cr_skip_test("installing links the benchmark again, which is done without sanitizers");
    const struct outcome *outcome = exited_with(
        0, shell("root=$(mktemp -d) && trap 'rm -r \"$root\"' EXIT && "
                 "env -u MAKEFLAGS make -s -o all install BUILD=\"$FABCTX_TEST_BUILD\" "
                 "DESTDIR=\"$root\" PREFIX=/a LIBDIR=/a/lib/other/arch >&2 && "
                 "mv \"$root/a\" \"$root/moved here\" && cd / && "
                 "ldd \"$root/moved here/bin/fabctx-bench\" | grep -q 'moved here.*libfabctx' && "
                 "\"$root/moved here/bin/fabctx-bench\" latency --json " BRIEFLY " --provider %s",
                 available("ucx" PSM2_NATIVE)));
    assert_json(outcome, ".ok and (.rows | length) > 0");
}
