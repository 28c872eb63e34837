/* Beside an MPI library psm2's tags have only 60 bits, and the chunks' tags must fit into them. */
#include "transfer/fixture.h"

#include <stdlib.h>

static void lay_out_as_for_mpi(struct fabctx_ep_opts *opts)
{

    if (!job_provider_is("psm2"))
        job_skip("its tags have one layout");
    force_staged(opts);
    setenv("FI_PSM2_TAG_LAYOUT", "tag60", 1);
}

DEVICE_TEST(narrow_tags, a_transfer_arrives_whole, .configure = lay_out_as_for_mpi)
{
    pass(rank, filled(GPU_PLAIN, LARGE, 0), LARGE, NULL);
    CHECK_EQ(rank->info.tag_mask, UINT64_MAX);
}
