/* What a static program pays for. */
#include "fixture.h"
#include "support/shell.h"

/* Whether a program that makes these calls links the CUDA back end. */
static bool links_cuda(const char *calls)
{
    const struct outcome *symbols = exited_with(
        0, shell("part=$(mktemp) && trap 'rm \"$part\"' EXIT && ld -r -o \"$part\" "
                 "$(printf -- '-u fabctx_%%s ' %s) \"$FABCTX_TEST_BUILD/lib/libfabctx.a\" && "
                 "nm --defined-only --extern-only \"$part\"",
                 calls));
    assert_contains(symbols->out, "fcx_cache_acquire");
    return strstr(symbols->out, "fcx_cuda_");
}

DEVICE_TEST(an_adopting_program_links_no_gpu_code_unless_it_asks)
{
    cr_expect_not(links_cuda("cq_adopt cq_poll domain_adopt domain_configure mem_register "
                             "mem_acquire mem_invalidate"));
    cr_expect(links_cuda("domain_adopt mem_register domain_enable_device"));
}
