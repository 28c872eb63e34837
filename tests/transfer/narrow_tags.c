/* The mark of a transfer is a tag's top bit, and beside an MPI library psm2 has only 60. */
#include "transfer/fixture.h"

#include <stdlib.h>

static void lay_out_as_for_mpi(struct fabctx_ep_opts *opts)
{
    (void)opts;
    if (!job_provider_is("psm2"))
        job_skip("its tags have one layout");
    setenv("FI_PSM2_TAG_LAYOUT", "tag60", 1);
}

DEVICE_TEST(narrow_tags, a_transfer_arrives_whole, .configure = lay_out_as_for_mpi)
{
    pass(rank, filled(GPU_PLAIN, LARGE, 0), LARGE, NULL);
    CHECK_EQ(rank->info.tag_mask, (UINT64_C(1) << 34) - 1);
}
